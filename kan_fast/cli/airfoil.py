"""Make airfoil data, train a surrogate on it, and predict the flow past a coordinate file."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from kan_fast import airfoil
from kan_fast.airfoil.dataset import SECTIONS, section_files
from kan_fast.airfoil.training import DEFAULT_SECONDS
from kan_fast.cli import terminal
from kan_fast.cli.terminal import UsageError
from kan_fast.storage.files import load, save

_FOLDER, _MODEL = Path("airfoil-data"), Path("airfoil.safetensors")


def add_arguments(parser: ArgumentParser) -> None:
    steps = parser.add_subparsers(dest="step", required=True)
    shape, data, train, predict = (
        steps.add_parser(name, help=step.__doc__, description=step.__doc__).add_argument
        for name, step in _STEPS.items()
    )
    shape("files", nargs="+", type=Path, help="coordinate files")
    data("files", nargs="*", type=Path, help="coordinate files to vary, beside NACA sections")
    data(
        "--sections", type=terminal.positive_integer, default=SECTIONS, help=f"default: {SECTIONS}"
    )
    train(
        "--seconds",
        type=terminal.seconds,
        default=DEFAULT_SECONDS,
        help=f"default: {DEFAULT_SECONDS}",
    )
    train("--tunnel", type=Path, help="a folder with NASA's NACA 0012 wind-tunnel tables")
    train(
        "--table",
        nargs=2,
        type=Path,
        action="append",
        default=[],
        metavar=("CSV", "FILE"),
        help="your own values, and their coordinate file",
    )
    predict("file", type=Path, help="a coordinate file")
    predict("--re", type=float, required=True, help="the Reynolds number")
    predict("--angle", type=float, required=True, help="of attack, in degrees")
    predict("--output", type=Path, help="the picture (default: NAME-flow.png)")
    for add in (data, train):
        add("--folder", type=Path, default=_FOLDER, help=f"of the data (default: {_FOLDER})")
    for add in (train, predict):
        add("--model", type=Path, default=_MODEL, help=f"the surrogate's file (default: {_MODEL})")


def run(options: Namespace) -> int:
    try:
        return _STEPS[options.step](options) or 0
    except (ImportError, OSError, ValueError) as error:
        raise UsageError(str(error)) from error


def _shape(options: Namespace) -> None:
    """Print each file's 14 CST parameters, and how far they miss it."""
    for path in options.files:
        section = airfoil.read(path)
        print(
            f"{path}: {len(section.points)} points, missed by up to {section.cst_error:.1e} chords"
        )
        print(" ", *(f"{value:.5f}" for value in section.cst()))


def _data(options: Namespace) -> None:
    """Run XFOIL and the laminar solver. A second call goes on where the first ended."""
    found = airfoil.generate(
        options.folder,
        [airfoil.read(path) for path in options.files],
        options.sections,
        progress=True,
    )
    kept = Counter(case.source for case in found.cases)
    for source, dropped in found.dropped.items():
        print(f"{source}: {kept[source]:,} cases kept, {dropped:,} dropped for not converging")


def _train(options: Namespace) -> int:
    """Train on all that the folder holds, and write the surrogate."""
    if options.model.is_dir() or not options.model.parent.is_dir():
        raise UsageError(f"cannot write {options.model}; name a file in a folder that exists")
    cases = airfoil.read_wind_tunnel(options.tunnel) if options.tunnel else []
    for table, outline in options.table:
        cases += airfoil.read_table(table, airfoil.read(outline), table.stem)
    if not cases or options.folder != _FOLDER or section_files(_FOLDER):
        cases += airfoil.load_folder(options.folder).cases
    surrogate = airfoil.train(cases, seconds=options.seconds, progress=True)
    path = terminal.unused(options.model)[0] if surrogate.is_interrupted else options.model
    save(surrogate, path)
    stop = "Interrupted, so the surrogate is only partly trained. " * surrogate.is_interrupted
    print(*surrogate.regimes, f"{stop}Wrote {path}", sep="\n")
    return int(surrogate.is_interrupted)


def _predict(options: Namespace) -> None:
    """Print CL, CD and CM, and draw the flow, the pressure and the polar."""
    section = airfoil.read(options.file)
    if not options.model.exists():
        raise UsageError(f"there is no {options.model}; run kan-fast airfoil data, then train")
    if not isinstance(surrogate := load(options.model), airfoil.Surrogate):
        raise UsageError(f"{options.model} holds a {type(surrogate).__name__}, and no surrogate")
    flow = surrogate(section, options.re, options.angle)
    print(f"CL = {flow.cl:.4f}, CD = {flow.cd:.5f}, CM = {flow.cm:.4f}")
    print(f"The shape that it used is within {section.cst_error:.1e} chords of the file's")
    flow.plot().savefig(picture := options.output or f"{options.file.stem}-flow.png", dpi=120)
    print(f"Wrote {picture}")


_STEPS: dict[str, Callable[[Namespace], int | None]] = {
    "shape": _shape,
    "data": _data,
    "train": _train,
    "predict": _predict,
}
