"""The methods that are given the model. Each returns its policy tables by name."""

from collections.abc import Callable
from typing import Any, NamedTuple

from stablemix.agents import FastMixingAgent, StableLPAgent
from stablemix.arrays import Floats
from stablemix.mdp import MDP
from stablemix.planning import Frontier, epsilon_greedy_plan, frontier, optimal_plan, softmax_plan
from stablemix.planning.heuristics import uniform


class Planner(NamedTuple):
    """`shared` names the options of `compare` that it takes, and `fixed` are options that define it."""

    build: Callable[..., Any]
    shared: tuple[str, ...] = ()
    fixed: tuple[tuple[str, Any], ...] = ()


def _uniform(mdp: MDP) -> Floats:
    return uniform(mdp.mask)


PLANNERS = {
    "optimal": Planner(optimal_plan),
    "surrogate": Planner(StableLPAgent, ("delta",), (("refine", False),)),
    "surrogate-lifted": Planner(StableLPAgent, ("delta",), (("refine", False), ("form", "lifted"))),
    "stable-lp": Planner(StableLPAgent, ("delta",)),
    "fast-mixing": Planner(FastMixingAgent, ("max_gain_loss", "criterion")),
    "softmax": Planner(softmax_plan, ("max_gain_loss", "criterion")),
    "epsilon-greedy": Planner(epsilon_greedy_plan, ("max_gain_loss", "criterion")),
    "uniform": Planner(_uniform),
    "frontier": Planner(frontier, ("criterion",)),
}


def plan(name: str, mdp: MDP, options: dict[str, Any]) -> Any:
    return PLANNERS[name].build(mdp, **options)


def frontier_policies(curve: Frontier) -> dict[str, Floats]:
    """Each point's policy, named by its budget."""
    return {f"{100 * (point.request.max_gain_loss or 0):.10g}%": point.policy for point in curve}
