"""The options that say what to plan for."""

import inspect
import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from stablemix.agents import Agent, FastMixingAgent, StableLPAgent
from stablemix.cli.models import typed_label
from stablemix.criteria import CRITERIA
from stablemix.envs import model_to_plan
from stablemix.errors import ModelError
from stablemix.evaluation import Model
from stablemix.mdp import MDP, as_mdp
from stablemix.planning import Limit, optimal_plan
from stablemix.planning.hourly import HourlyLimit
from stablemix.planning.options import DEFAULT_DELTA, OPTIONS


def options_taken_by(planner: Callable[..., object]) -> list[str]:
    return [name for name in inspect.signature(planner).parameters if name in OPTIONS]


POSTER_OPTIONS, BUDGET_OPTIONS = options_taken_by(StableLPAgent), options_taken_by(FastMixingAgent)


def add_options(parser: ArgumentParser, title: str, names: Iterable[str]) -> None:
    """A flag for each option, from its declaration. Labels are parsed later, against the model."""
    group = parser.add_argument_group(title)
    parsers: dict[str, Callable[[str], object]] = {"SHARE": share, "N": int}
    parsers |= dict.fromkeys(["NAME", "SOLVER", "STATE", "STATE=P", "RULE"], str)
    for name in names:
        kind, text, _, choices = OPTIONS[name]
        settings: dict[str, Any] = {"dest": name, "help": text.replace("%", "%%"), "default": None}
        if kind == "FLAG":
            settings |= {"action": "store_false"}
        else:
            settings |= {"type": parsers.get(kind, float), "choices": choices, "metavar": None if choices else kind}
            settings |= {"action": "append" if kind in ("STATE=P", "RULE") else "store"}
        group.add_argument(_flag(name), **settings)


def add_planner_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--optimal", action="store_true", help="only find the gain-optimal policy")
    parser.add_argument("--end-reward", type=float, metavar="REWARD", help="added when an episode ends")
    add_options(parser, "either planner", [name for name in POSTER_OPTIONS if name in BUDGET_OPTIONS])
    add_options(parser, "the poster's method, StableLPAgent (the default)", _only(POSTER_OPTIONS, BUDGET_OPTIONS))
    add_options(parser, "limits in your own units, FastMixingAgent", _only(BUDGET_OPTIONS, POSTER_OPTIONS))


def _only(names: Iterable[str], others: list[str]) -> list[str]:
    return [name for name in names if name not in others]


def share(text: str) -> float:
    """A share such as 0.02 or 2%. A bare number above 1 is most likely a percentage without its sign."""
    if not text.endswith("%") and float(text) > 1:
        raise ArgumentTypeError(f"{text} would mean {100 * float(text):g}%. If you mean {text}%, write the % sign.")
    return float(text[:-1]) / 100 if text.endswith("%") else float(text)


def options_of(args: Namespace, mdp: MDP) -> dict[str, Any]:
    """The options that were given, as the planners take them."""
    options = {name: getattr(args, name) for name in (*OPTIONS, "end_reward") if getattr(args, name, None) is not None}
    if "start" in options:
        options["start"] = {typed_label(args.start, mdp.states, "state"): 1}
    if "target" in options:
        options["target"] = _target(args.target, mdp)
    if "limits" in options:
        options["limits"] = [_limit(rule, mdp) for rule in args.limits]
    return options


def build_agent(model: Model, options: dict[str, Any], optimal: bool) -> Agent:
    """The poster's method, unless an option asks for a limit that only FastMixingAgent has."""
    model = model_to_plan(model, options.pop("end_reward")) if "end_reward" in options else model
    poster, budget = _only(options, BUDGET_OPTIONS), _only(options, POSTER_OPTIONS)
    if optimal:
        if extra := sorted(options.keys() - {"solver", "seed"}):
            raise ModelError(f"--optimal cannot be combined with {_flag(extra[0])}.")
        return Agent(optimal_plan(as_mdp(model), solver=options.get("solver")), model)
    if poster and budget:
        raise ModelError(f"{_flag(poster[0])} is for the poster's method, which has no {_flag(budget[0])}.")
    timed = "criterion" in options and CRITERIA[options["criterion"]].timed
    if budget or (not poster and ("max_gain_loss" in options or timed)):
        return FastMixingAgent(model, **options)
    return StableLPAgent(model, **dict(options, delta=options.get("delta", DEFAULT_DELTA)))


def _flag(option: str) -> str:
    return "--" + {"limits": "limit", "refine": "no-refine"}.get(option, option).replace("_", "-")


def _target(texts: list[str], mdp: MDP) -> dict[Hashable, float]:
    if texts == ["uniform"]:
        return {mdp.states[s]: 1 / len(mdp.analysed) for s in mdp.analysed}
    parts = [text.rpartition("=") for text in texts]
    return {typed_label(state, mdp.states, "state"): _number(mass, "--target") for state, _, mass in parts}


def _limit(rule: str, mdp: MDP) -> Limit:
    parsed = re.fullmatch(r"(.+)(<=|>=)(.+)", rule.removeprefix("hourly "))
    terms = [re.fullmatch(r"\s*(state|action)\s*=(.+)", term) for term in parsed[1].split("&")] if parsed else [None]
    if parsed is None or not all(terms):
        raise ModelError(f"--limit takes a rule such as 'state=30<=0.01' or 'action=replace>=0.2', not {rule!r}.")
    settings: dict[str, Any] = {"at_most" if parsed[2] == "<=" else "at_least": _number(parsed[3], "--limit")}
    for kind, texts in (term.groups() for term in terms if term):
        if f"{kind}s" in settings:
            raise ModelError(f"--limit {rule!r} names {kind} twice. For several, write {kind}=a|b.")
        labels = mdp.states if kind == "state" else mdp.actions
        settings[f"{kind}s"] = [typed_label(text.strip(), labels, kind) for text in texts.split("|")]
    return (HourlyLimit if rule.startswith("hourly ") else Limit)(name=parsed[1].strip(), **settings)


def _number(text: str, flag: str) -> float:
    try:
        return share(text.strip())
    except (ValueError, ArgumentTypeError):
        raise ModelError(f"{flag}: {text!r} is not a share, such as 0.02 or 2%.") from None
