"""The last look at the networks, on many fresh points, and the account that it gives."""

from kan_fast.pinn.collocation import point_counts
from kan_fast.pinn.marching import open_window
from kan_fast.pinn.names import TIME
from kan_fast.pinn.noise import doubts, unexplained
from kan_fast.pinn.run import Run
from kan_fast.pinn.sampling import is_finite_set
from kan_fast.pinn.settings import DEFAULT_TOLERANCE
from kan_fast.pinn.solution import Solution, Stretch
from kan_fast.pinn.survey import Survey
from kan_fast.pinn.terms import joined
from kan_fast.pinn.uncertainty import Estimate
from kan_fast.pinn.window import Snapshot, Window

_FINAL_POINTS = 8192  # four times this many, inside the domain, give the reported residuals
_FAR_WORSE = 10  # than a window's own points showed
_MOST_MISSED = 16  # points of each term that one look hands back to training


def last_look(run: Run, windows: list[Window]) -> list[Snapshot]:
    """The best networks, surveyed on points that had no part in choosing them."""
    ranges, reached = run.problem.domain.ranges, windows[-1].network.ranges
    if TIME in ranges and reached[TIME][1] < ranges[TIME][1]:  # an untrained one covers the rest
        windows.append(open_window(run, (reached[TIME][1], ranges[TIME][1]), windows[-1]))
    snapshots: list[Snapshot] = []
    for window in windows:
        if window.unreviewed:
            window.review()
        survey, rung = window.result
        if snapshots:
            times, previous = survey.network.ranges[TIME], snapshots[-1].survey.network
            window.terms = run.terms_over(times, previous)
        counts = point_counts(window.terms, max(_FINAL_POINTS // len(windows), 128))
        snapshots.append(Snapshot(window.survey(survey.network, [4 * n for n in counts]), rung))
    return snapshots


def misled(run: Run, windows: list[Window], snapshots: list[Snapshot]) -> list[int]:
    """The windows that miss the tolerance at the last look, where their own points showed them
    to meet it, or to be far better."""
    tolerance, numbers = run.settings.tolerance or DEFAULT_TOLERANCE, []
    for number, (window, (survey, _)) in enumerate(zip(windows, snapshots, strict=True)):
        believed, found = max(window.result.survey.removable), max(survey.removable)
        if found >= tolerance and (believed <= run.goal or found > _FAR_WORSE * believed):
            numbers.append(number)
    return numbers


def note_missed(run: Run, survey: Survey) -> None:
    """The survey's worst points join every later one's."""
    names = [term.name for term in run.terms if not is_finite_set(term)]
    for term, pool, relative in zip(survey.terms, survey.pools, survey.relative, strict=True):
        if term.name in names:
            worst = relative.abs().amax(0).argsort(descending=True)[:_MOST_MISSED]
            points = pool.take(worst)
            if TIME in run.problem.domain.ranges:  # they may come to lie in other windows
                points.unit[:, term.names.coordinates.index(TIME)] = -1
            earlier = run.missed.get(term.name)
            run.missed[term.name] = points if earlier is None else joined([earlier, points])


def ending(run: Run, windows: list[Window], snapshots: list[Snapshot]) -> str:
    """The status of training that has ended by itself."""
    if misled(run, windows, snapshots):
        return "no further progress; the last look found what training missed, so raise points="
    worst = max(max(survey.removable) for survey, _ in snapshots)
    return "tolerance reached" if worst < (run.settings.tolerance or 0) else "no further progress"


def solution_of(
    run: Run,
    snapshots: list[Snapshot],
    status: str,
    is_final: bool,
    estimate: Estimate | None = None,
    drift: float = 0.0,
) -> Solution:
    residuals: dict[str, float] = {}
    for survey, _ in snapshots:
        labels = [label for term in survey.terms for label in term.labels]
        for label, residual in (
            dict(zip(labels, survey.residuals, strict=True)) | unexplained(survey)
        ).items():
            residuals[label] = max(residual, residuals.get(label, 0))
    if undetermined := estimate.undetermined if estimate else ():
        status += f"; nothing here determines {', '.join(undetermined)}"
    tolerance = run.settings.tolerance or DEFAULT_TOLERANCE
    doubted = list(doubts(snapshots[0].survey, tolerance)) if is_final else []
    faults = [fault for survey, _ in snapshots if is_final for *_, fault in survey.undefined()]
    doubted += faults[:1]
    is_met = max(residuals.values()) < tolerance
    if is_met and drift > 100 * max(tolerance, DEFAULT_TOLERANCE):  # as with a slender beam
        doubted.append(f"the residuals are small, but the fields have just moved by {drift:.0%}")
    return Solution(
        problem=run.problem,
        converged=is_final and is_met and not (undetermined or doubted),
        status="; ".join([status, *doubted]),
        residuals=residuals,
        seconds=run.budget.elapsed,
        steps=run.budget.taken,
        history=tuple(run.history),
        timings={name: run.clock.seconds[name] for name in ("step", "gram", "factor")},
        design=run.design.with_layout(
            snapshots[0].survey.network.layout, run.problem.domain.ranges
        ),
        stretches=[
            Stretch(
                survey.network, rung, survey.ceiling, survey.terms[0].layered, max(survey.residuals)
            )
            for survey, rung in snapshots
        ],
        surveys=[survey for survey, _ in snapshots],
        estimate=estimate,
    )
