"""What the optimiser can improve. Each criterion has a true figure, and smooth stand-ins for it."""

from stablemix.planning.criteria.mixing_time import MixingTime
from stablemix.planning.criteria.singular import Bound
from stablemix.planning.criteria.slem import Slem

__all__ = ["Bound", "MixingTime", "Slem"]
