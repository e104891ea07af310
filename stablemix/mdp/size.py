"""The largest model that stablemix accepts."""

from stablemix.errors import ModelError

MAX_STATES = 10_000_000
MAX_PAIRS = 100_000_000
MAX_TRANSITIONS = 200_000_000


def check_size(n_states: int, n_actions: int, n_transitions: int = 0) -> None:
    """Refuse a model that is empty or too large. Call it before allocating anything of that size."""
    if n_states < 1 or n_actions < 1:
        raise ModelError(f"A model needs at least one state and one action, but has {n_states} and {n_actions}.")
    for count, most, what in (
        (n_states, MAX_STATES, "states"),
        (int(n_states) * int(n_actions), MAX_PAIRS, "state-action pairs"),
        (n_transitions, MAX_TRANSITIONS, "transitions"),
    ):
        if count > most:
            raise ModelError(f"The model has {count:,} {what}; the limit is {most:,}.")
