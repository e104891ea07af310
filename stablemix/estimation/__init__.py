"""Models estimated from observed transitions, and what the data leaves open about a policy."""

from stablemix.estimation.estimate import Estimate
from stablemix.estimation.intervals import Interval, Intervals
from stablemix.estimation.logs import estimate_mdp
from stablemix.estimation.tally import Tally

__all__ = ["Estimate", "Interval", "Intervals", "Tally", "estimate_mdp"]
