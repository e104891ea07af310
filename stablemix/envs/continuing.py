"""Make an episodic environment a continuing one."""

from typing import Any, SupportsFloat

import gymnasium as gym


class Continuing(gym.Wrapper, gym.utils.RecordConstructorArgs):
    """Restart in the very step that ends an episode, so the task never terminates.

    That step keeps its reward and returns the new start, with the episode's last observation and info in
    `info["final_obs"]` and `info["final_info"]`. Gymnasium's `Autoreset` spends an extra step, which changes both
    the average reward and the chain. Truncation is passed on. A restart rewinds the clock of a `TimeLimit` inside
    this wrapper, so put the time limit outside.
    """

    def __init__(self, env: gym.Env) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        gym.Wrapper.__init__(self, env)

    def step(self, action: Any) -> tuple[Any, SupportsFloat, bool, bool, dict[str, Any]]:
        observation, reward, terminated, truncated, info = self.env.step(action)
        if terminated:
            ending = {"final_obs": observation, "final_info": info}
            observation, info = self.env.reset()
            info = info | ending
        return observation, reward, False, truncated, info
