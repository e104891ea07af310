"""Recovery from a known shock: a policy for each step after it, and then the usual one.

problem     what was asked, and the usual policy: its steady law, its regrets, and the proof that limits hold under it
program     the linear program for a given number of steps
solver      its solution, by `rounds` of `passes`, or else by HiGHS
search      how many steps to take, and what can be had in place of an impossible request
planner     `recover` and `after_forcing`
schedule    the result, with its `course` and its `report`
"""

from stablemix.planning.recovery.planner import after_forcing, recover
from stablemix.planning.recovery.schedule import Schedule

__all__ = ["Schedule", "after_forcing", "recover"]
