"""Plans on disk, for the agents."""

from stablemix.planning.plan import load_plan
from stablemix.planning.saving import save_plan

__all__ = ["load_plan", "save_plan"]
