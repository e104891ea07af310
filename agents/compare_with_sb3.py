"""Set two planners beside PPO, and write a report. It needs the sb3 extra.

The learners' tuned settings are in sb3_settings.json, and `Method` overrides any of them. This run is short; for real
figures, leave out `timesteps`, `seeds` and `workers`.
"""

import gymnasium as gym

from stablemix import Method, compare

env = gym.make("stablemix/MachineReplacement-v0", ages=8)
methods = ["optimal", "softmax", "ppo", Method("ppo", ent_coef=1.0)]
result = compare(env, methods, timesteps=10_000, seeds=2, workers=1)
print(result)
result.to_html("comparison.html")
