"""Recovery from a known shock: a policy for each step after it, and then the usual one.

problem     what was asked
hand_over   the usual policy: its steady law, its regrets, and the proof that limits hold under it
program     the linear program for a given number of steps
solver      its solution, by `rounds` of `passes`, or else by `exact`
tidy        what to do in states that hold no units
length      how many steps to take
refusals    what can be had in place of an impossible request
schedule    the result, with `course`, `acting`, `report` and `storage`
"""

from stablemix.planning.recovery.planner import recover
from stablemix.planning.recovery.schedule import Schedule
from stablemix.planning.recovery.shocks import after_forcing

__all__ = ["Schedule", "after_forcing", "recover"]
