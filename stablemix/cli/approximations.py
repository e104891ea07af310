"""Models that are not given: estimates from a log, and grids over a continuous environment."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import gymnasium as gym

from stablemix.envs import GridModel, discretize
from stablemix.errors import ModelError
from stablemix.estimation import Estimate, estimate_mdp

LOG_OPTIONS = ("log", "min_count")
GRID_OPTIONS = ("bins", "bounds", "action_bins", "samples")


def add_approximation_arguments(parser: ArgumentParser) -> None:
    log = parser.add_argument_group("if MODEL is a log: a CSV file of steps, with no probability column")
    log.add_argument("--log", action="store_true", default=None, help="read it as one even if few rows repeat")
    log.add_argument("--min-count", type=int, metavar="N", help="the tries that a pair needs to be used (default: 1)")
    grid = parser.add_argument_group("if MODEL is a continuous environment")
    grid.add_argument("--bins", type=int, nargs="+", metavar="N", help="the grid's cells, on all axes or on each")
    grid.add_argument("--bounds", type=axis_bounds, action="append", metavar="AXIS=LOW:HIGH", help="repeatable")
    grid.add_argument("--action-bins", type=int, metavar="N", help="the values to try of each action (default: 5)")
    grid.add_argument("--samples", type=int, metavar="N", help="steps for each cell and action")


def axis_bounds(text: str) -> tuple[int, tuple[float, float]]:
    axis, ends = text.split("=")
    low, high = ends.split(":")
    return int(axis), (float(low), float(high))


def estimated(path: Path, args: Namespace) -> Estimate:
    estimate = estimate_mdp(path, min_count=1 if args.min_count is None else args.min_count)
    if not args.log and estimate.tally.total < 2 * estimate.counts.nnz:
        raise ModelError(
            f"{path}: the header lacks probability, yet few rows repeat, as they would in a log. If this is a table of "
            "transitions, name its probability column. If it is a log of steps, pass --log."
        )
    return estimate


def gridded(env: gym.Env, args: Namespace) -> Any:
    """The grid of a continuous environment, and any other as it is."""
    if not isinstance(env.observation_space, gym.spaces.Box):
        return env
    if args.bins is None:
        raise ModelError(f"{args.model} is continuous. Lay a grid over it with --bins, and perhaps --bounds.")
    bins = args.bins[0] if len(args.bins) == 1 else args.bins
    return discretize(env, bins, bounds=dict(args.bounds or ()), action_bins=args.action_bins, samples=args.samples)


def check_approximation(model: Any, args: Namespace) -> None:
    """Refuse the options that this model has no use for, and warn where a command takes it for the truth."""
    for kind, options, what in ((Estimate, LOG_OPTIONS, "log"), (GridModel, GRID_OPTIONS, "continuous environment")):
        given = [name for name in options if getattr(args, name) is not None]
        if given and not isinstance(model, kind):
            raise ModelError(f"--{given[0].replace('_', '-')} is for a {what}, which {args.model} is not.")
        if isinstance(model, kind) and args.end_state:
            raise ModelError(f"--end-state is not for a {what}, which says itself where it has terminated.")
        if isinstance(model, kind) and args.command not in ("plan", "measure"):
            print(
                f"stablemix: warning: {args.command} takes {model!r} for the truth, which flatters its plans. "
                f"`stablemix {'plan' if kind is Estimate else 'measure'}` says what to expect of the real system.",
                file=sys.stderr,
            )
