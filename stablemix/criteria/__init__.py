"""What "fast" means. Each criterion has a file of its own, and is listed here."""

from stablemix.criteria.base import Criterion
from stablemix.criteria.bound import Bound
from stablemix.criteria.custom import CriterionFunction, Custom
from stablemix.criteria.mean_mixing_time import MeanMixingTime
from stablemix.criteria.mixing_time import MixingTime
from stablemix.criteria.slem import Slem

CRITERIA: dict[str, type[Criterion]] = {kind.name: kind for kind in (MixingTime, MeanMixingTime, Slem, Bound)}
DEFAULT_CRITERION = MeanMixingTime.name
POSTER_CRITERION = Slem.name

__all__ = ["CRITERIA", "DEFAULT_CRITERION", "POSTER_CRITERION", "Criterion", "CriterionFunction", "Custom"]
