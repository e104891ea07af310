"""The wrappers that record histograms, and the one that makes a task continuing."""

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode

from stablemix import Continuing, ModelError, RecordHistograms, RecordVectorHistograms

RIGHT = 2


def corridor(**options):
    return gym.make("FrozenLake-v1", desc=["SFFG"], is_slippery=False, **options)


def test_continuing_restarts_in_the_step_that_ends_an_episode():
    env = gym.make(Continuing(corridor()).spec)
    env.reset(seed=0)
    steps = [env.step(RIGHT) for _ in range(6)]
    assert [step[:3] for step in steps] == [(1, 0, False), (2, 0, False), (0, 1, False)] * 2
    assert steps[2][4]["final_obs"] == 3


def test_continuing_passes_truncation_on():
    env = Continuing(corridor(max_episode_steps=2))
    env.reset()
    assert [env.step(RIGHT)[3] for _ in range(2)] == [False, True]


def test_histograms_count_each_episode_up_to_the_last_step_asked_for():
    shifted = gym.wrappers.TransformObservation(corridor(), lambda s: s + 7, gym.spaces.Discrete(4, start=7))
    env = RecordHistograms(shifted, steps=2)
    for length in (3, 1, 2):
        env.reset()
        for _ in range(length):
            env.step(RIGHT)
    assert env.histograms.tolist() == [[3, 0, 0, 0], [0, 3, 0, 0], [0, 0, 2, 0]]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_histograms_are_the_sum_of_the_copies(mode):
    envs = gym.vector.SyncVectorEnv([lambda: RecordHistograms(gym.make("FrozenLake-v1"), 9)] * 4, autoreset_mode=mode)
    recorded = RecordVectorHistograms(envs, 9)
    recorded.reset(seed=0)
    for actions in np.random.default_rng(0).integers(4, size=(300, 4)):
        ended = np.logical_or(*recorded.step(actions)[2:4])
        if mode == AutoresetMode.DISABLED and ended.any():
            recorded.reset(options={"reset_mask": ended})
    assert recorded.histograms[0, 0] > 50
    assert (recorded.histograms == sum(env.histograms for env in envs.envs)).all()


def test_histograms_need_discrete_observations():
    with pytest.raises(ModelError, match="Discrete"):
        RecordHistograms(gym.make("CartPole-v1"))
