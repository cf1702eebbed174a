"""The estimators with their defaults, beside three others on scikit-learn's small real tables."""

import math
import time
import warnings

import pytest
from sklearn import datasets, ensemble, linear_model, neural_network
from sklearn.compose import TransformedTargetRegressor
from sklearn.model_selection import KFold, StratifiedKFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from bench.markdown import at_most, cell, table, targets
from kan_fast.sklearn import KANClassifier, KANRegressor

PAGE = "fitting-performance.md"
TABLES = ["diabetes", "breast_cancer", "wine", "iris", "digits"]
CONTENDERS = ["KAN", "linear", "MLP", "boosting"]
FOLDS = 5


def regressors(seed):
    mlp = neural_network.MLPRegressor(max_iter=1000, early_stopping=True, random_state=seed)
    return (
        KANRegressor(random_state=seed),
        make_pipeline(StandardScaler(), linear_model.RidgeCV()),
        make_pipeline(
            StandardScaler(), TransformedTargetRegressor(mlp, transformer=StandardScaler())
        ),
        ensemble.HistGradientBoostingRegressor(random_state=seed),
    )


def classifiers(seed):
    return (
        KANClassifier(random_state=seed),
        make_pipeline(StandardScaler(), linear_model.LogisticRegression(max_iter=1000)),
        make_pipeline(
            StandardScaler(), neural_network.MLPClassifier(max_iter=1000, random_state=seed)
        ),
        ensemble.HistGradientBoostingClassifier(random_state=seed),
    )


@pytest.mark.parametrize("contender", CONTENDERS)
@pytest.mark.parametrize("case", TABLES)
def test_table(case, contender, seed, keep):
    is_regression = case == "diabetes"
    x, y = getattr(datasets, f"load_{case}")(
        return_X_y=True, **({"scaled": False} if is_regression else {})
    )
    estimator = (regressors if is_regression else classifiers)(seed)[CONTENDERS.index(contender)]
    folds = (KFold if is_regression else StratifiedKFold)(FOLDS, shuffle=True, random_state=seed)
    start = time.perf_counter()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        score = cross_val_score(estimator, x, y, cv=folds, error_score="raise").mean()
    keep(case, contender, seed, {"score": score, "seconds": (time.perf_counter() - start) / FOLDS})


def report(runs, docs):
    def figure(case, name):
        score, seconds = (runs.median(case, name, what) for what in ("score", "seconds"))
        return cell(score) if math.isnan(score) else f"{score:.3f} ({seconds:.2f} s)"

    behind = {
        case: runs.median(case, "linear", "score") - runs.median(case, "KAN", "score")
        for case in TABLES
    }
    rows = [
        [case, *(figure(case, name) for name in CONTENDERS), str(len(runs.of(case, "KAN")))]
        for case in TABLES
    ]
    return [
        targets(at_most("Behind the linear model", behind, 0.02, "{:.3f}".format)),
        table(["R² or accuracy (time of a fit)", *CONTENDERS, "Seeds"], rows),
    ]
