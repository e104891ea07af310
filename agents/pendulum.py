"""Swing Gymnasium's pendulum up with a plan made on a grid. The agent sees raw observations and returns torques."""

import gymnasium as gym
import numpy as np

import stablemix


def episode_return(env, agent, seed):
    observation, _ = env.reset(seed=seed)
    total, over = 0.0, False
    while not over:
        observation, reward, terminated, truncated, _ = env.step(agent.predict(observation)[0])
        total, over = total + reward, terminated or truncated
    return total


env = gym.make("Pendulum-v1")
model = stablemix.discretize(env, bins=(41, 41), action_bins=3, samples=16)  # the angle, and the angular speed
agent = stablemix.Agent(stablemix.optimal_plan(model))
returns = [episode_return(env, agent, seed) for seed in range(100)]
print(f"{model}\nMean return in the real environment: {np.mean(returns):.1f} over {len(returns)} episodes")
