"""Power returns to a fleet of fridges. Bring it back with at most half of the compressors running at once."""

import gymnasium as gym
import numpy as np

import stablemix as sm

FLEET, STEPS = 20_000, 120

env = gym.make("stablemix/Fridge-v0")
blackout = sm.after_forcing(env, "off", 20)
load = sm.Limit(actions=["on"], at_most=0.5, name="share running")
schedule = sm.recover(env, blackout, limits=load)
print(schedule)

# Each fridge needs only its own state and the steps since the power returned, which `predict` counts in `clock`.
fleet = sm.TabularVectorEnv(schedule.mdp.replace(initial=blackout), num_envs=FLEET)
observations, _ = fleet.reset(seed=0)
schedule.set_random_seed(0)
clock, running = None, []
for _ in range(STEPS):
    actions, clock = schedule.predict(observations, clock)
    running.append(np.mean(actions == schedule.mdp.action_index("on")))
    observations, *_ = fleet.step(actions)

noise = np.sqrt(0.5 * 0.5 / FLEET)
print(f"\n{FLEET:,} simulated fridges peak at {max(running):.3f}. Chance moves each step's share by about {noise:.3f}.")
