"""The MODEL argument, and states and actions as they are typed."""

import ast
import re
import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import gymnasium as gym

from stablemix.envs import REGISTERED, GridModel, discretize
from stablemix.errors import ModelError
from stablemix.estimation import Estimate, estimate_mdp
from stablemix.files import read_mdp
from stablemix.files.logs import log_columns
from stablemix.mdp import MDP, Labels, as_mdp
from stablemix.mdp.labels import listing

LOG_OPTIONS = ("log", "min_count", "unit_column", "period_column")
GRID_OPTIONS = ("bins", "bounds", "action_bins", "samples")


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model",
        metavar="MODEL",
        help="a Gymnasium id such as Thermostat-v0, a .csv or .npz model, or a .csv log or panel",
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter of the environment; repeatable"
    )
    parser.add_argument(
        "--end-state", action="append", default=[], metavar="STATE", help="restart on entering this state; repeatable"
    )
    parser.add_argument("--restart", metavar="STATE", help="where to restart from (default: the model's initial law)")
    parser.add_argument("--period", type=int, metavar="N", help="the steps in a cycle, if the state holds a clock")
    log = parser.add_argument_group("if MODEL is a log: a CSV file of steps or a panel, with no probability column")
    log.add_argument("--log", action="store_true", default=None, help="read it as one even if few rows repeat")
    log.add_argument("--min-count", type=int, metavar="N", help="the tries that a pair needs to be used (default: 1)")
    log.add_argument("--unit-column", metavar="TITLE", help="the column that tells units apart (default: unit, env_id)")
    log.add_argument("--period-column", metavar="TITLE", help="the column that numbers a unit's rows (default: period)")
    grid = parser.add_argument_group("if MODEL is a continuous environment")
    grid.add_argument("--bins", type=int, nargs="+", metavar="N", help="the grid's cells, on all axes or on each")
    grid.add_argument("--bounds", type=axis_bounds, action="append", metavar="AXIS=LOW:HIGH", help="repeatable")
    grid.add_argument("--action-bins", type=int, metavar="N", help="the values to try of each action (default: 5)")
    grid.add_argument("--samples", type=int, metavar="N", help="steps for each cell and action")


def load_model(args: Namespace) -> MDP | gym.Env:
    """An `MDP` or an environment."""
    path = Path(args.model).expanduser()
    if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt", ".npz"):
        if args.set:
            raise ModelError("--set is for environments; a file has no parameters.")
        is_log = args.log or args.period_column or log_columns(path)
        model: MDP | gym.Env = estimated(path, args) if is_log else read_mdp(path)
    else:
        model = gridded(_environment(args.model, dict(map(typed_setting, args.set))), args)
    check_approximation(model, args)
    if args.period is not None:
        model = as_mdp(model).with_period(args.period)
    if not args.end_state:
        if args.restart is not None:
            raise ModelError("--restart needs an --end-state.")
        return model
    mdp = as_mdp(model)
    restart = None if args.restart is None else {typed_label(args.restart, mdp.states, "state"): 1}
    return mdp.continuing([typed_label(text, mdp.states, "state") for text in args.end_state], restart)


def axis_bounds(text: str) -> tuple[int, tuple[float, float]]:
    axis, ends = text.split("=")
    low, high = ends.split(":")
    return int(axis), (float(low), float(high))


def estimated(path: Path, args: Namespace) -> Estimate:
    min_count = 1 if args.min_count is None else args.min_count
    estimate = estimate_mdp(path, units=args.unit_column, periods=args.period_column, min_count=min_count)
    if not args.log and "next_state" in log_columns(path) and estimate.tally.total < 2 * estimate.counts.nnz:
        raise ModelError(
            f"{path}: the header lacks probability, yet few rows repeat, as they would in a log. If this is a table of "
            "transitions, name its probability column. If it is a log of steps, pass --log."
        )
    return estimate


def gridded(env: gym.Env, args: Namespace) -> MDP | gym.Env:
    """The grid of a continuous environment, and any other as it is."""
    if not isinstance(env.observation_space, gym.spaces.Box):
        return env
    if args.bins is None:
        raise ModelError(f"{args.model} is continuous. Lay a grid over it with --bins, and perhaps --bounds.")
    bins = args.bins[0] if len(args.bins) == 1 else args.bins
    return discretize(env, bins, bounds=dict(args.bounds or ()), action_bins=args.action_bins, samples=args.samples)


def check_approximation(model: MDP | gym.Env, args: Namespace) -> None:
    """Refuse the options that this model has no use for, and warn where a command takes it for the truth."""
    for kind, options, what in ((Estimate, LOG_OPTIONS, "log"), (GridModel, GRID_OPTIONS, "continuous environment")):
        given = [name for name in options if getattr(args, name) is not None]
        if given and not isinstance(model, kind):
            raise ModelError(f"--{given[0].replace('_', '-')} is for a {what}, which {args.model} is not.")
        if isinstance(model, kind) and args.end_state:
            raise ModelError(f"--end-state is not for a {what}, which says itself where it has terminated.")
        if isinstance(model, kind) and args.command not in ("plan", "measure"):
            print(
                f"stablemix: warning: {args.command} takes {model!r} for the truth, so its figures are optimistic. "
                f"`stablemix {'plan' if kind is Estimate else 'measure'}` says what to expect of the real system.",
                file=sys.stderr,
            )


def _environment(name: str, parameters: dict[str, Any]) -> gym.Env:
    """Our own families may be named without their namespace and version."""
    short = {re.sub(r"^.*/|-v\d+$", "", family.id).lower(): family.id for family in REGISTERED}
    try:
        return gym.make(short.get(name.lower().removesuffix("-v0"), name), **parameters)
    except gym.error.Error as error:
        raise ModelError(f"{name!r} is no file, and Gymnasium says: {error} `stablemix envs` lists ours.") from error
    except ModelError:
        raise
    except (TypeError, ValueError, KeyError, AssertionError) as error:
        raise ModelError(f"{name} could not be made with {parameters}: {error}") from error


def typed_setting(text: str) -> tuple[str, Any]:
    name, equals, value = text.partition("=")
    if not equals:
        raise ModelError(f"--set takes NAME=VALUE, not {text!r}.")
    try:
        return name, ast.literal_eval({"true": "True", "false": "False"}.get(value.lower(), value))
    except (ValueError, SyntaxError):
        return name, value


def typed_label(text: str, labels: Labels, kind: str) -> Hashable:
    """The label that prints as `text`. Spaces, quotes and brackets may be left out: 19,off is (19, 'off')."""
    for spelling in (str, lambda label: re.sub(r"""[\s'"()]""", "", str(label))):
        wanted = spelling(text)
        found = [label for label in labels if spelling(label) == wanted]
        if len(found) == 1:
            return found[0]
    raise ModelError(f"The model has no single {kind} {text!r}. Its {kind}s are {listing(labels)}.")
