"""How commands print and plot."""

import json
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from typing import Any

from stablemix.plots.canvas import save_figure


def add_plot_argument(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("--plot", metavar="FILE", help=f"draw {what} into a .png, .svg or .pdf file")


def show(args: Namespace, data: Callable[[], Any], text: Callable[[], str]) -> None:
    """Print one of the two forms. Characters that the terminal lacks are escaped."""
    output = json.dumps(data(), indent=2, allow_nan=False) if args.json else text()
    print(output.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def draw(args: Namespace, plot: Callable[[], Any]) -> None:
    if args.plot:
        save_figure(plot(), args.plot)
