"""Bring your own Gymnasium environment: all that it needs is arrays `P` and `r` that describe its `step`."""

import gymnasium as gym
import numpy as np

import stablemix


class FilterEnv(gym.Env):
    """A water filter clogs as it runs. Action 0 runs it, and action 1 flushes it."""

    def __init__(self, levels=12):
        self.observation_space = gym.spaces.Discrete(levels)
        self.action_space = gym.spaces.Discrete(2)
        self.P = np.zeros((levels, 2, levels))  # P[state, action, next state]
        self.r = np.zeros((levels, 2))  # r[state, action]
        for clogging in range(levels):
            self.P[clogging, 0, clogging] += 0.1
            self.P[clogging, 0, min(clogging + 1, levels - 1)] += 0.9
            self.P[clogging, 1, 0] = 1
            self.r[clogging] = 1 - (clogging / levels) ** 2, -0.5

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.clogging = (options or {}).get("state", 0)  # optional: lets rollouts begin in the worst state
        return self.clogging, {}

    def step(self, action):
        reward, last = self.r[self.clogging, action], self.observation_space.n - 1
        if action == 1:
            self.clogging = 0
        elif self.clogging < last and self.np_random.random() < 0.9:
            self.clogging += 1
        return self.clogging, reward, False, False, {}


if __name__ == "__main__":
    env = FilterEnv()
    agent = stablemix.StableLPAgent(env, delta=0.1)
    print(agent.plan)
    print(stablemix.measure_mixing(env, agent, seed=0))  # this also tests `step` against `P`
