"""Water heaters lose power from noon to six. Bring them back with at most 60% of them heating in any hour."""

import gymnasium as gym
import numpy as np

import stablemix as sm

FLEET, HOURS, MOST = 20_000, 48, 0.6

env = gym.make("stablemix/WaterHeater-v0")

# The cheapest policy heats nearly every tank at once, each night. So the usual policy needs a limit too, and a
# somewhat tighter one, which leaves room for the ripples after a shock.
daily_peak = sm.HourlyLimit(actions=["on"], at_most=0.55, name="share heating")
usual = sm.FastMixingAgent(env, limits=daily_peak, max_gain_loss=0).plan
print(f"Flattening the daily peak costs {usual.gain / sm.optimal_plan(env).gain - 1:.2%} more.\n")

blackout = sm.after_forcing(env, "off", 6, hour=12, policy=usual)
schedule = sm.recover(env, blackout, then=usual, limits=sm.Limit(actions=["on"], at_most=MOST, name="share heating"))
print(schedule)

fleet = sm.TabularVectorEnv(schedule.mdp.replace(initial=blackout), num_envs=FLEET)
observations, _ = fleet.reset(seed=0)
schedule.set_random_seed(0)
since_the_shock, heating = None, []
for _ in range(HOURS):
    actions, since_the_shock = schedule.predict(observations, since_the_shock)
    heating.append(np.mean(actions == schedule.mdp.action_index("on")))
    observations, *_ = fleet.step(actions)

noise = np.sqrt(MOST * (1 - MOST) / FLEET)
print(f"\n{FLEET:,} simulated heaters peak at {max(heating):.3f}. Chance moves each hour's share by about {noise:.3f}.")
print(*sm.measure_mixing(env, schedule, seed=0).verdict)
