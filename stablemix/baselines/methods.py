"""What may be compared, from the way that a user writes it to a method with every option filled in."""

import inspect
import math
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from stablemix.agents import FastMixingAgent, StableLPAgent
from stablemix.arrays import Floats
from stablemix.baselines.learners import LEARNERS, tuned_settings
from stablemix.errors import ModelError
from stablemix.mdp import MDP
from stablemix.parameters import choice
from stablemix.planning import Frontier, Plan, epsilon_greedy_plan, frontier, optimal_plan, softmax_plan
from stablemix.planning.rules import uniform
from stablemix.rollouts.sb3 import SB3Model, policy_table, require_sb3


def _uniform(mdp: MDP) -> Floats:
    return uniform(mdp.mask)


RULE_OPTIONS = ("max_gain_loss", "criterion", "max_recovery_cost")
# Each planner, with the options of `compare` that it gets.
PLANNERS: dict[str, tuple[Callable[..., object], tuple[str, ...]]] = {
    "optimal": (optimal_plan, ()),
    "surrogate": (partial(StableLPAgent, refine=False), ("delta",)),
    "surrogate-lifted": (partial(StableLPAgent, refine=False, form="lifted"), ("delta",)),
    "stable-lp": (StableLPAgent, ("delta", "max_recovery_cost", "effort")),
    "fast-mixing": (FastMixingAgent, (*RULE_OPTIONS, "effort")),
    "softmax": (softmax_plan, RULE_OPTIONS),
    "epsilon-greedy": (epsilon_greedy_plan, RULE_OPTIONS),
    "uniform": (_uniform, ()),
    "frontier": (frontier, ("criterion", "max_recovery_cost", "effort")),
}
SWEEP = "ppo-entropy"
ENTROPY_BONUSES = (0.0, 0.1, 0.3, 1.0)  # around the tuned one, which "ppo" has
NAMES = (*PLANNERS, *LEARNERS, SWEEP, "learning")
DEFAULT_PLANNERS = ("optimal", "surrogate", "stable-lp", "fast-mixing", "softmax", "epsilon-greedy", "uniform")
DEFAULT_LEARNERS = ("ppo", SWEEP, "a2c", "dqn")


class Method:
    """A method with options of its own, such as `Method("ppo", gamma=0.9)` or `Method("stable-lp", delta=0.2)`.

    Args:
        source: A method's name, or a function `(env, timesteps, seed, **options)` that returns an agent or a table.
        version: For a function. Nobody can tell whether a function has changed, so its results are kept on disk
            only if it has a version. Change the version whenever you change the function.
        **options: For the planner, for Stable-Baselines3's constructor, or for the function.
    """

    def __init__(self, source: Any, *, version: str | int | None = None, **options: Any) -> None:
        self.source, self.version, self.options = source, version, options

    @property
    def name(self) -> str | None:
        """The name of a built-in method."""
        return self.source if isinstance(self.source, str) else None

    @property
    def is_seeded(self) -> bool:
        return callable(self.source) or self.name in (*LEARNERS, "learning")

    @property
    def given(self) -> str:
        """What the method knows of the model."""
        if self.name is None:
            return "unknown"
        return "P" if self.name in PLANNERS else "samples"

    @property
    def label(self) -> str:
        own = self.name or getattr(self.source, "__name__", None)
        name = own or (type(self.source).__name__ if hasattr(self.source, "policy") else "table")
        return " ".join([name, *(f"{option}={value}" for option, value in self.options.items())])

    def __repr__(self) -> str:
        return f"<Method {self.label}>"


@dataclass(frozen=True, eq=False)
class Built:
    """A method's policies by name, and what they cost. The cost of a ready-made policy may be unknown.

    `budgets` holds the gain that each was allowed to give up, if it had such a limit. They are not `finished` if a
    time limit cut their planning short.
    """

    policies: dict[str, Floats]
    seconds: float | None
    steps: int | None
    budgets: dict[str, float] = field(default_factory=dict)
    finished: bool = True

    @classmethod
    def of(cls, result: object, mdp: MDP, env: object, seconds: float | None, steps: int | None) -> "Built":
        plans = plans_of(result)
        budgets = {name: float(plan.budget) for name, plan in plans.items() if plan.budget not in (None, math.inf)}
        finished = not any(plan.stopped for plan in plans.values())
        return cls(_policies_of(result, mdp, env), seconds, steps, budgets, finished)


def plans_of(result: object) -> dict[str, Plan]:
    """The plans behind a method's result, by name. A frontier's are named by their budgets."""
    if isinstance(result, Frontier):
        return {f"{100 * (plan.request.max_gain_loss or 0):.10g}%": plan for plan in result}
    plan = getattr(result, "plan", result)
    return {"": plan} if isinstance(plan, Plan) else {}


def _policies_of(result: Any, mdp: MDP, env: object) -> dict[str, Floats]:
    """Checked tables by name. A method's only policy has the empty name. `env` has the masks and wrappers."""
    if isinstance(result, SB3Model):
        return {"sampled": policy_table(result, env), "greedy": policy_table(result, env, deterministic=True)}
    if isinstance(result, Frontier):
        return {name: mdp.as_policy(plan.policy) for name, plan in plans_of(result).items()}
    return {"": mdp.as_policy(getattr(result, "policy", result))}


def resolve(methods: object, mdp: MDP, env: object, shared: Mapping[str, Any]) -> dict[str, Method]:
    """Methods by label. `shared` holds the options that were given for all of them."""
    resolved: dict[str, Method] = {}
    for label, method in _labelled(methods):
        if not (isinstance(label, str) and label.strip() and label.isprintable()):
            raise ModelError(f"A method's label must be one line of text, not {label!r}. Pass {{label: method}}.")
        if label in resolved:
            raise ModelError(f"Two methods are called {label!r}. Pass a dict of {{label: method}}.")
        try:
            resolved[label] = _completed(method, mdp, env, shared)
        except ModelError as error:
            raise ModelError(f"Method {label!r}: {error}") from error
    if not resolved:
        raise ModelError("methods must list at least one method.")
    return resolved


def _labelled(methods: object) -> Iterable[tuple[object, Method]]:
    """A list may hold dicts, so that only some of its methods need a label."""
    entries = methods if isinstance(methods, Iterable) and not isinstance(methods, str | Mapping) else [methods]
    for entry in entries:
        by_label = entry if isinstance(entry, Mapping) else {None: entry}
        for label, given in by_label.items():
            method = given if isinstance(given, Method) else Method(given)
            if method.name != SWEEP:
                yield method.label if label is None else label, method
                continue
            for bonus in ENTROPY_BONUSES:
                options: dict[str, Any] = method.options | {"ent_coef": bonus}
                member = Method("ppo", **options)
                yield member.label if label is None else f"{label} ent_coef={bonus}", member


def _completed(method: Method, mdp: MDP, env: object, shared: Mapping[str, Any]) -> Method:
    if method.name is None:
        if callable(method.source):
            _check_call(method.source, ("env", "timesteps", "seed"), method.options)
            return method
        if method.options:
            raise ModelError("A table or an agent takes no options.")
        return Method(Built.of(method.source, mdp, env, None, getattr(method.source, "num_timesteps", None)))
    name = choice("The name", method.name, NAMES)
    if name in LEARNERS:
        require_sb3()
        return Method(name, **tuned_settings(name) | method.options)
    if name == "learning":
        return Method(name, **{option: shared[option] for option in (*RULE_OPTIONS, "effort")} | method.options)
    build, taken = PLANNERS[name]
    options = {option: shared[option] for option in taken} | method.options
    _check_call(build, ("model",), options)
    return Method(name, **options)


def _check_call(function: Callable[..., object], arguments: tuple[str, ...], options: dict[str, Any]) -> None:
    try:
        inspect.signature(function).bind(*arguments, **options)
    except TypeError as error:
        raise ModelError(f"It cannot be called with ({', '.join([*arguments, *options])}): {error}.") from None
