"""A fleet of air conditioners after an hour's blackout, in the real continuous environment.

All rooms are then too warm, so all compressors start together. Under the cheapest policy they stay in step, and the
fleet's power swings for the rest of the day. A plan that costs a little more breaks the step.
"""

import gymnasium as gym
import matplotlib.pyplot as plt
import numpy as np

import stablemix

ROOMS, STEPS, BLACKOUT_STEPS = 2500, 400, 20  # a step is three minutes
TOLERANCE = 0.1  # the power has settled once it stays within this share of its long-run mean


def after_blackout(env, seed):
    """The observation of a comfortable room that then has no power for a while."""
    env.reset(seed=seed)
    return [env.step(0)[0] for _ in range(BLACKOUT_STEPS)][-1]


def settling_steps(measured):
    """The last step at which the fleet's power is off its mean. Entry 1 of an observation is the compressor."""
    swing = np.abs(measured.response[:, 1] / measured.steady_observation[1] - 1)
    return int(np.flatnonzero(swing > TOLERANCE).max(initial=-1)) + 1


env = gym.make("stablemix/ContinuousThermostat-v0")
rooms = np.array([after_blackout(env, seed) for seed in range(1000)])
model = stablemix.discretize(env, bins=(90, range(2)), bounds={0: (18, 27)})
agents = {
    "optimal": stablemix.Agent(stablemix.optimal_plan(model)),
    "fast mixing": stablemix.FastMixingAgent(
        model, max_gain_loss=0.025, criterion="mixing_time", epsilon=0.05, start=rooms
    ),
}
measured = {
    name: stablemix.measure_mixing(env, agent, rollouts=ROOMS, steps=STEPS, start=rooms, seed=0)
    for name, agent in agents.items()
}
settling = {name: settling_steps(result) for name, result in measured.items()}
extra_cost = measured["fast mixing"].gain / measured["optimal"].gain - 1

figure, ax = plt.subplots(figsize=(8, 4), layout="constrained")
for name, result in measured.items():
    print(f"{name}: the power is last {TOLERANCE:.0%} off its mean at step {settling[name]} of {STEPS}\n{result}\n")
    ax.plot(np.arange(STEPS) * env.unwrapped.hours, result.response[:, 1] * env.unwrapped.power, label=name)
print(f"The fast-mixing policy costs {extra_cost:.1%} more.")
ax.set(xlabel="hours since the power came back", ylabel="mean power of a room (kW)")
ax.legend()
figure.savefig("blackout.png")
