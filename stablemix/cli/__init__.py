"""The `stablemix` command. Each subcommand is a module with `add_arguments` and `run`."""

import argparse
import sys
from collections.abc import Sequence

from stablemix.cli import compare, envs, frontier, measure, plan, recover
from stablemix.errors import ModelError, PlanningError

COMMANDS = {
    "plan": plan,
    "frontier": frontier,
    "recover": recover,
    "measure": measure,
    "compare": compare,
    "envs": envs,
}


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 on success, 1 for a request that cannot be met, 2 for bad input, 130 after Ctrl-C."""
    parser = argparse.ArgumentParser("stablemix", description="Trade a little long-run reward for much faster mixing.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in COMMANDS.items():
        own = commands.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(argv)
    try:
        COMMANDS[args.command].run(args)
    except (ModelError, PlanningError, OSError, ImportError, MemoryError) as error:
        print(f"stablemix: error: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1 if isinstance(error, PlanningError) else 2
    except KeyboardInterrupt:
        print("stablemix: interrupted", file=sys.stderr)
        return 130
    return 0
