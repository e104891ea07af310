"""The options that say what to plan for."""

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from typing import Any

from stablemix.agents import Agent, FastMixingAgent, StableLPAgent
from stablemix.cli.models import typed_label
from stablemix.errors import ModelError
from stablemix.mdp import MDP, as_mdp
from stablemix.planning import Limit, optimal_plan
from stablemix.planning.request import CRITERIA, DEFAULT_DELTA, FORMS, NORMS, SOLVERS

POSTER_OPTIONS = ("delta", "weight", "form", "norm", "solver", "refine")
BUDGET_OPTIONS = ("min_gain", "max_slem", "max_mixing_time", "target", "limits", "start", "epsilon")


def add_goal_arguments(parser: Any) -> None:
    """Those that `plan` and `frontier` share."""
    parser.add_argument("--criterion", choices=CRITERIA, help="what to improve (default: slem)")
    parser.add_argument("--start", metavar="STATE", help="the shock to recover from (default: the worst state)")
    parser.add_argument("--epsilon", type=float, help="the total variation that counts as recovered (default: 0.25)")
    parser.add_argument(
        "--target", action="append", metavar="STATE=P", help="the steady state to hold: 'uniform', or repeat this"
    )
    parser.add_argument(
        "--limit",
        action="append",
        dest="limits",
        metavar="RULE",
        help="a share of time, such as 'state=30<=0.01' or 'state=a|b & action=wait>=0.2'; repeatable",
    )
    parser.add_argument("--time-limit", type=float, metavar="SECONDS", help="then return the best policy so far")
    parser.add_argument("--seed", type=int)


def add_planner_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--optimal", action="store_true", help="only find the gain-optimal policy")
    poster = parser.add_argument_group("the poster's method, StableLPAgent (the default)")
    poster.add_argument("--delta", type=float, help=f"how far the occupancy may move (default: {DEFAULT_DELTA})")
    poster.add_argument("--weight", type=float, help="of the SLEM against the gain (default: the optimal gain's size)")
    poster.add_argument("--form", choices=FORMS)
    poster.add_argument("--norm", choices=NORMS)
    poster.add_argument("--solver", choices=SOLVERS, type=str.upper, help="solve the surrogate with cvxpy")
    poster.add_argument("--no-refine", dest="refine", action="store_false", default=None, help="return the surrogate's")
    budget = parser.add_argument_group("limits in your own units, FastMixingAgent")
    budget.add_argument("--max-gain-loss", type=share, metavar="SHARE", help="such as 0.02 or 2%%; also with --delta")
    budget.add_argument("--min-gain", type=float, metavar="GAIN")
    budget.add_argument("--max-slem", type=float, metavar="SLEM", help="earn the most while mixing at least this fast")
    budget.add_argument("--max-mixing-time", type=int, metavar="STEPS", help="earn the most while mixing this soon")
    add_goal_arguments(budget)


def share(text: str) -> float:
    """A share such as 0.02 or 2%. A bare number above 1 is most likely a percentage without its sign."""
    if not text.endswith("%") and float(text) > 1:
        raise ArgumentTypeError(f"{text} would mean {100 * float(text):g}%. If you mean {text}%, write the % sign.")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def options_of(args: Namespace, mdp: MDP) -> dict[str, Any]:
    """The options that were given, as the planners take them."""
    names = (*POSTER_OPTIONS, *BUDGET_OPTIONS, "max_gain_loss", "criterion", "time_limit", "seed")
    options = {name: getattr(args, name) for name in names if getattr(args, name, None) is not None}
    if "start" in options:
        options["start"] = {typed_label(args.start, mdp.states, "state"): 1}
    if "target" in options:
        options["target"] = _target(args.target, mdp)
    if "limits" in options:
        options["limits"] = [_limit(rule, mdp) for rule in args.limits]
    return options


def build_agent(model: Any, options: dict[str, Any], optimal: bool) -> Agent:
    """The poster's method, unless an option asks for a limit that only FastMixingAgent has."""
    poster, budget = ([name for name in names if name in options] for names in (POSTER_OPTIONS, BUDGET_OPTIONS))
    if optimal:
        if extra := sorted(options.keys() - {"solver", "seed"}):
            raise ModelError(f"--optimal cannot be combined with {_flag(extra[0])}.")
        return Agent(optimal_plan(as_mdp(model), solver=options.get("solver")), model)
    if poster and budget:
        raise ModelError(f"{_flag(poster[0])} is for the poster's method, which has no {_flag(budget[0])}.")
    if budget or (not poster and ("max_gain_loss" in options or options.get("criterion") == "mixing_time")):
        return FastMixingAgent(model, **options)
    return StableLPAgent(model, **dict(options, delta=options.get("delta", DEFAULT_DELTA)))


def _flag(option: str) -> str:
    return "--" + {"limits": "limit", "refine": "no-refine"}.get(option, option).replace("_", "-")


def _target(texts: list[str], mdp: MDP) -> dict[Any, float]:
    if texts == ["uniform"]:
        return {mdp.states[s]: 1 / len(mdp.analysed) for s in mdp.analysed}
    parts = [text.rpartition("=") for text in texts]
    return {typed_label(state, mdp.states, "state"): _number(mass, "--target") for state, _, mass in parts}


def _limit(rule: str, mdp: MDP) -> Limit:
    parsed = re.fullmatch(r"(.+)(<=|>=)(.+)", rule)
    terms = [re.fullmatch(r"\s*(state|action)\s*=(.+)", term) for term in parsed[1].split("&")] if parsed else [None]
    if parsed is None or not all(terms):
        raise ModelError(f"--limit takes a rule such as 'state=30<=0.01' or 'action=replace>=0.2', not {rule!r}.")
    settings: dict[str, Any] = {"at_most" if parsed[2] == "<=" else "at_least": _number(parsed[3], "--limit")}
    for kind, texts in (term.groups() for term in terms if term):
        if f"{kind}s" in settings:
            raise ModelError(f"--limit {rule!r} names {kind} twice. For several, write {kind}=a|b.")
        labels = mdp.states if kind == "state" else mdp.actions
        settings[f"{kind}s"] = [typed_label(text.strip(), labels, kind) for text in texts.split("|")]
    return Limit(name=parsed[1].strip(), **settings)


def _number(text: str, flag: str) -> float:
    try:
        return share(text.strip())
    except (ValueError, ArgumentTypeError):
        raise ModelError(f"{flag}: {text!r} is not a share, such as 0.02 or 2%.") from None
