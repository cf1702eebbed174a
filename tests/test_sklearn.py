import numpy as np
import pandas as pd
import pytest
from sklearn import datasets
from sklearn.linear_model import LinearRegression, RidgeCV
from sklearn.model_selection import train_test_split
from sklearn.utils.estimator_checks import parametrize_with_checks

from kan_fast.sklearn import KANClassifier, KANRegressor


@parametrize_with_checks([KANRegressor(steps=12), KANClassifier(steps=12)])
def test_scikit_learns_checks(estimator, check):
    check(estimator)


def test_a_nearly_linear_table_in_raw_units():
    x, y = datasets.load_diabetes(return_X_y=True, as_frame=True, scaled=False)
    x, fresh, y, answers = train_test_split(x, y, random_state=0)
    ours, linear = (each.fit(x, y) for each in (KANRegressor(random_state=0), LinearRegression()))
    assert ours.score(fresh, answers) > linear.score(fresh, answers) - 0.03


@pytest.mark.parametrize(("rows", "columns", "freedom"), [(60, 30, 99), (12, 3, 99), (200, 4, 2)])
def test_few_rows_and_heavy_tails_do_no_worse_than_ridge(rows, columns, freedom):
    random = np.random.default_rng(0)
    x = random.standard_t(freedom, (rows + 500, columns))
    y = x @ random.normal(size=columns) + 0.3 * columns**0.5 * random.normal(size=len(x))
    ours, ridge = (
        each.fit(x[:rows], y[:rows]) for each in (KANRegressor(random_state=0), RidgeCV())
    )
    assert ours.score(x[rows:], y[rows:]) > ridge.score(x[rows:], y[rows:]) - 0.02


def test_an_interaction_gets_the_hidden_layer():
    x = pd.DataFrame(np.random.default_rng(0).normal(size=(600, 2)), columns=["left", "right"])
    y = np.where(x.left * x.right > 0, "same", "opposite")
    classifier = KANClassifier(random_state=0).fit(x[:400], y[:400])
    assert classifier.score(x[400:], y[400:]) > 0.9
    with pytest.raises(ValueError, match="column 'right'"):
        classifier.predict(x.assign(right=np.nan))
