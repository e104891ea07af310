"""The part of a tally that makes a closed model with one steady state."""

import numpy as np

from stablemix.arrays import Bools, group_sums
from stablemix.chains.structure import blocks, hops_from
from stablemix.errors import ModelError
from stablemix.estimation.tally import Tally


def supported_part(tally: Tally, min_count: int) -> Tally:
    """The entries of pairs with `min_count` tries, among the states that can get back to the best observed class.

    A step into a state where the data merely stops is dropped. A pair that was seen to end in a trap, a set of
    states that was never left again, is dropped whole if its state has an action that was not.
    """
    kept = tally[tally.tries.ravel()[tally.pair] >= min_count]
    while True:
        returning, trapped = _fates(kept, min_count)
        if returning[kept.state].all() and returning[kept.following].all():
            return kept
        risky = kept.per_pair(trapped[kept.following]).reshape(kept.shape) > 0
        safe = (kept.per_pair(returning[kept.following]).reshape(kept.shape) > 0) & ~risky
        avoidable = risky & safe.any(axis=1, keepdims=True)
        kept = kept[returning[kept.following] & ~avoidable.ravel()[kept.pair]]


def _fates(tally: Tally, min_count: int) -> tuple[Bools, Bools]:
    """The states that can reach the communicating class with the most steps, and the others that reach a cycle."""
    graph = tally.graph()
    block = blocks(graph).of_state
    inside = group_sums(block[tally.state], tally.count * (block[tally.state] == block[tally.following]), len(block))
    if not inside.any():
        among = f" by pairs that were tried {min_count} times" if min_count > 1 else ""
        raise ModelError(
            f"No state is ever returned to{among}, so the data says nothing of the long run. Collect more steps, "
            "use coarser states, or mark the steps that end an episode as terminated."
        )
    backward = graph.T.tocsr()
    returning = np.isfinite(hops_from(backward, np.flatnonzero(block == inside.argmax())))
    return returning, np.isfinite(hops_from(backward, np.flatnonzero(inside[block]))) & ~returning
