"""The MODEL argument, and states and actions as they are typed."""

import ast
import re
from argparse import ArgumentParser, Namespace
from collections.abc import Hashable
from pathlib import Path
from typing import Any

import gymnasium as gym

from stablemix.cli.approximations import add_approximation_arguments, check_approximation, estimated, gridded
from stablemix.envs import REGISTERED
from stablemix.errors import ModelError
from stablemix.files import read_mdp
from stablemix.files.log_reader import has_log_header
from stablemix.mdp import Labels, as_mdp
from stablemix.mdp.labels import listing


def add_model_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "model", metavar="MODEL", help="a Gymnasium id such as Thermostat-v0, a .csv or .npz model, or a .csv log"
    )
    parser.add_argument(
        "--set", action="append", default=[], metavar="NAME=VALUE", help="a parameter of the environment; repeatable"
    )
    parser.add_argument(
        "--end-state", action="append", default=[], metavar="STATE", help="restart on entering this state; repeatable"
    )
    parser.add_argument("--restart", metavar="STATE", help="where to restart from (default: the model's initial law)")
    add_approximation_arguments(parser)


def load_model(args: Namespace) -> Any:
    """An `MDP` or an environment."""
    path = Path(args.model).expanduser()
    if path.is_file() or path.suffix.lower() in (".csv", ".tsv", ".txt", ".npz"):
        if args.set:
            raise ModelError("--set is for environments; a file has no parameters.")
        model: Any = estimated(path, args) if args.log or has_log_header(path) else read_mdp(path)
    else:
        model = gridded(_environment(args.model, dict(map(typed_setting, args.set))), args)
    check_approximation(model, args)
    if not args.end_state:
        if args.restart is not None:
            raise ModelError("--restart needs an --end-state.")
        return model
    mdp = as_mdp(model)
    restart = None if args.restart is None else {typed_label(args.restart, mdp.states, "state"): 1}
    return mdp.continuing([typed_label(text, mdp.states, "state") for text in args.end_state], restart)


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
