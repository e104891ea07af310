"""The `stablemix` command."""

import argparse
import sys
from collections.abc import Sequence

from stablemix.cli.commands import COMMANDS
from stablemix.errors import ModelError, PlanningError


def main(argv: Sequence[str] | None = None) -> int:
    """Exit codes: 0 on success, 1 for a request that cannot be met, 2 for bad input, 130 after Ctrl-C."""
    parser = argparse.ArgumentParser("stablemix", description="Trade a little long-run reward for much faster mixing.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, (add_arguments, run) in COMMANDS.items():
        own = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        own.set_defaults(run=run)
        add_arguments(own)
        own.add_argument("--json", action="store_true", help="print the result as JSON")
    args = parser.parse_args(argv)
    try:
        args.run(args)
    except (ModelError, PlanningError, OSError, ImportError, MemoryError) as error:
        print(f"stablemix: error: {str(error) or type(error).__name__}", file=sys.stderr)
        return 1 if isinstance(error, PlanningError) else 2
    except KeyboardInterrupt:
        print("stablemix: interrupted", file=sys.stderr)
        return 130
    return 0
