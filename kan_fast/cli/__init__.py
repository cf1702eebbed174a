"""The `kan-fast` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from kan_fast import __version__
from kan_fast.cli import airfoil, bench, doctor, solve
from kan_fast.cli.terminal import UsageError

_COMMANDS = {"doctor": doctor, "bench": bench, "solve": solve, "airfoil": airfoil}


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="kan-fast", description="Kolmogorov-Arnold network layers on fused kernels."
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    options = parser.parse_args(arguments)
    try:
        return _COMMANDS[options.command].run(options)
    except UsageError as error:
        commands.choices[options.command].error(str(error))
    except KeyboardInterrupt:
        print("Interrupted", file=sys.stderr)
        return 130
