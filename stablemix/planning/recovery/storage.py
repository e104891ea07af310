"""Schedules on disk: an archive of the tables and the prices that prove the bound, and a table for other programs."""

from typing import NamedTuple

import numpy as np

from stablemix.arrays import Floats, as_floats
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation, evaluate
from stablemix.files import FilePath, pack_mdp, read_archive, unpack_mdp, write_archive, write_rows
from stablemix.files.cells import portable_labels
from stablemix.files.disk import naming
from stablemix.files.export import state_columns
from stablemix.mdp import MDP
from stablemix.planning.limit import Limit, checked_limits
from stablemix.planning.recovery.problem import Problem
from stablemix.planning.recovery.program import Prices

KIND = "schedule"


class Saved(NamedTuple):
    """The arguments of `Schedule`."""

    then: Evaluation
    start: Floats
    policies: Floats
    epsilon: float
    limits: tuple[Limit, ...]
    prices: Prices
    status: str
    then_is_optimal: bool


def save(path: FilePath, saved: Saved) -> None:
    arrays, facts = pack_mdp(saved.then.mdp)
    arrays |= {
        "then": saved.then.policy,
        "start": saved.start,
        "policies": saved.policies,
        "quantities": np.array([limit.table for limit in saved.limits]),
        "level_prices": saved.prices.levels,
        "final_prices": saved.prices.final,
    }
    facts |= {
        "limits": [[limit.name, limit.at_least, limit.at_most] for limit in saved.limits],
        "epsilon": saved.epsilon,
        "status": saved.status,
        "then_is_optimal": saved.then_is_optimal,
    }
    write_archive(path, KIND, arrays, facts)


def load(path: FilePath) -> Saved:
    """What `save` wrote, validated afresh."""
    arrays, facts = read_archive(path, KIND)
    with naming(path):
        mdp = unpack_mdp(arrays, facts)
        try:
            then, start = evaluate(mdp, arrays["then"]), mdp.law(arrays["start"])
            listed = zip(arrays["quantities"], facts["limits"], strict=True)
            limits = checked_limits(
                mdp, [Limit(table, name=str(name), at_least=low, at_most=high) for table, (name, low, high) in listed]
            )
            epsilon = Problem.of(then, start, facts["epsilon"], limits).epsilon
            policies = np.reshape([mdp.core.as_policy(table) for table in arrays["policies"]], (-1, *mdp.core.r.shape))
            prices = _checked_prices(arrays["level_prices"], arrays["final_prices"], mdp.core.n_states)
            status, then_is_optimal = str(facts["status"]), bool(facts["then_is_optimal"])
        except (KeyError, TypeError, ValueError) as error:
            raise ModelError(f"The saved schedule is damaged ({error!r}).") from error
    return Saved(then, start, policies, epsilon, limits, prices, status, then_is_optimal)


def _checked_prices(levels: Floats, final: Floats, n_states: int) -> Prices:
    prices = Prices(as_floats(levels, "level_prices"), as_floats(final, "final_prices"))
    if prices.levels.ndim != 1 or prices.final.shape != (n_states,):
        raise ValueError("its prices have the wrong shape")
    if not all((np.isfinite(values) & (values >= 0)).all() for values in prices):
        raise ValueError("its prices must be finite, and 0 or more")
    return prices


def write_table(path: FilePath, mdp: MDP, tables: Floats, changes_only: bool) -> None:
    """A row for each step and state of (T + 1, S, A) tables, the last of which is the usual policy."""
    titles, states = state_columns(mdp)
    written = (tables != tables[-1]).any(axis=2) if changes_only else np.ones(tables.shape[:2], dtype=bool)
    written[-1] = True
    rows = ([t, *states[s], *tables[t, s].tolist()] for t in range(len(tables)) for s in np.flatnonzero(written[t]))
    write_rows(path, ["step", *titles, *map(str, portable_labels(mdp.actions))], rows)
