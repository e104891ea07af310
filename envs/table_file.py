"""A model from a transition table: when to wash an air filter that clogs by about one grade a week.

Filters that are always washed at the same grade stay in step, so a building's workload comes in waves.
"""

from pathlib import Path

import stablemix

mdp = stablemix.read_mdp(Path(__file__).with_name("air_filter.csv"))
print(mdp, "with states", *mdp.states)
print(stablemix.StableLPAgent(mdp, delta=0.1).plan)
