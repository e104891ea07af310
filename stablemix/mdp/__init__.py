"""The model: a validated, immutable, sparse MDP."""

from stablemix.mdp.labels import Labels
from stablemix.mdp.model import MDP, as_mdp
from stablemix.mdp.size import MAX_PAIRS, MAX_STATES, MAX_TRANSITIONS, check_size

__all__ = ["MAX_PAIRS", "MAX_STATES", "MAX_TRANSITIONS", "MDP", "Labels", "as_mdp", "check_size"]
