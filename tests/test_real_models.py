"""Both agents on every bundled and toy-text task, and on models where plain numerics mislead."""

from functools import partial

import gymnasium as gym
import numpy as np
import pytest
import scipy.linalg
import scipy.special
from builders import service_queue

from stablemix import FastMixingAgent, StableLPAgent, evaluate, optimal_plan, softmax_plan
from stablemix.envs import FAMILIES, families

TASKS = [(family.id, {}) for family in FAMILIES] + [
    ("FrozenLake-v1", {}),
    ("FrozenLake-v1", {"is_slippery": False}),
    ("Taxi-v4", {}),
]


def rewards_of(env, agent, steps):
    observation, rewards = env.reset(seed=0)[0], []
    for _ in range(steps):
        observation, reward, terminated, _, _ = env.step(agent.predict(observation)[0])
        observation = env.reset()[0] if terminated else observation
        rewards.append(reward)
    return np.array(rewards)


@pytest.mark.parametrize("name, parameters", TASKS)
@pytest.mark.parametrize("delta", [0.1, None])
def test_agents_keep_their_limits_and_earn_their_gain(name, parameters, delta):
    env = gym.make(name, max_episode_steps=-1, **parameters)
    agent = FastMixingAgent(env, seed=0) if delta is None else StableLPAgent(env, delta, seed=0)
    plan, best = evaluate(env, agent.policy), optimal_plan(env)
    assert plan.gain >= best.gain - (0.02 if delta is None else 0.05) * abs(best.gain)
    if delta is None:
        assert plan.mean_mixing_time() <= best.mean_mixing_time()
    else:
        assert np.linalg.norm(plan.occupancy - best.occupancy) <= delta
        assert plan.gain - abs(best.gain) * plan.slem >= best.gain - abs(best.gain) * best.slem
    if agent.plan.figure() > (1 - 1e-3) * agent.plan.figure(best) and plan.slem > best.slem - 1e-3 * (1 - best.slem):
        assert agent.plan.notes
    batches = rewards_of(env, agent, 21_000).reshape(21, -1).mean(axis=1)[1:]
    assert batches.mean() == pytest.approx(plan.gain, abs=4 * batches.std(ddof=1) / np.sqrt(20) + 1e-4 * abs(plan.gain))


@pytest.mark.parametrize("build", [partial(FastMixingAgent, criterion="slem"), partial(StableLPAgent, delta=0.1)])
def test_a_long_queue_against_its_closed_forms(build):
    mdp = service_queue(500)
    plan = build(mdp).plan
    chain = mdp.chain(plan.policy)
    up, down = chain.diagonal(1), chain.diagonal(-1)
    spectrum = scipy.linalg.eigvalsh_tridiagonal(chain.diagonal(), np.sqrt(up * down))  # it is similar to this one
    log_law = np.r_[0, np.cumsum(np.log(up / down))]
    law = np.exp(log_law - scipy.special.logsumexp(log_law))
    assert plan.slem == pytest.approx(np.sort(np.abs(spectrum))[-2], abs=1e-9)
    assert plan.gain == pytest.approx(law @ (plan.policy * mdp.r).sum(axis=1), abs=1e-10)
    assert plan.gain_loss <= plan.budget
    if build.func is FastMixingAgent:
        assert 1 - plan.slem > 1.5 * (1 - plan.optimum.slem)
    else:
        assert plan.mixing_time() <= plan.optimum.mixing_time()


@pytest.mark.parametrize("mdp", [families.thermostat(20, weathers=8), families.garnet(800)], ids=["banded", "random"])
@pytest.mark.parametrize("criterion", ["slem", "mixing_time", "mean_mixing_time"])
def test_the_sparse_path(mdp, criterion):
    plan = FastMixingAgent(mdp, criterion=criterion).plan
    assert plan.gain_loss <= plan.budget
    if criterion == "slem":
        assert plan.slem < softmax_plan(mdp, criterion="slem").slem - 0.02
    else:
        assert plan.mixing_time() < 0.75 * plan.optimum.mixing_time()
