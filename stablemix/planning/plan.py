from typing import Any
from stablemix.evaluation import Evaluation
from stablemix.mdp import as_mdp
from stablemix.planning.optimal import solve_optimal
from stablemix.planning.routing import one_hot


class Plan(Evaluation): ...


def optimal_plan(model: Any) -> Plan:
    mdp = as_mdp(model)
    policy = one_hot(mdp.mask.argmax(axis=1), mdp.n_actions)
    policy[mdp.analysed] = solve_optimal(mdp.core).policy
    return Plan(mdp, policy)
