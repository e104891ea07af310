"""Planners, Stable-Baselines3's learners and users' own methods, side by side on one model."""

from stablemix.baselines.comparison import Comparison
from stablemix.baselines.methods import Method
from stablemix.baselines.running import compare

__all__ = ["Comparison", "Method", "compare"]
