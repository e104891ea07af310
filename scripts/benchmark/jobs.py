"""The jobs. A contestant takes a model and returns the function to time, which returns its answer."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import peers

import stablemix
from stablemix.envs import families


class Job(NamedTuple):
    name: str
    model: Callable
    contestants: dict[str, Callable]
    tolerance: float


def thermostat(states):
    weathers = {44: 1, 30: 1, 104: 1, 1000: 10, 1260: 9, 10_560: 48, 101_200: 110}[states]
    return families.thermostat(states // 2 // weathers, weathers)


def garnet(states):
    return families.garnet(states, seed=7)


def chain_of(build, states):
    """The chain of a policy that is optimal nine times in ten."""
    mdp = build(states)
    return mdp.chain(0.9 * stablemix.optimal_plan(mdp).policy + 0.1 / mdp.n_actions)


def surrogate(form, mdp):
    def run():
        plan = stablemix.StableLPAgent(mdp, 0.1, weight=1.0, form=form, refine=False).plan
        return plan.surrogate_value, f"gap ≤ {plan.surrogate_gap:.1g}"

    return run


def optimal_gain(mdp):
    return lambda: stablemix.optimal_plan(mdp).gain


def planned(agent, mdp):
    def run():
        plan = agent(mdp).plan
        return plan.slem, f"from {plan.optimum.slem:.4f}"

    return run


def slem(chain):
    return lambda: stablemix.slem(chain)


def mixing_time(start, epsilon, chain):
    def run():
        steps = stablemix.mixing_time(chain, epsilon, start)
        return steps, "lower bound" * isinstance(steps, stablemix.chains.AtLeast)

    return run


def rollouts(mdp):
    policy, envs = stablemix.optimal_plan(mdp).policy, stablemix.TabularVectorEnv(mdp, peers.COPIES)

    def run():
        envs.reset(seed=0, options={"state": 0})
        for states in envs.follow(policy, peers.STEPS):  # noqa: B007
            pass
        return states.mean() / mdp.n_states

    return run


def round_trip(suffix, mdp):
    def run():
        with tempfile.TemporaryDirectory() as folder:
            stablemix.write_mdp(mdp, f"{folder}/model{suffix}")
            return stablemix.read_mdp(f"{folder}/model{suffix}").P.nnz, "transitions"

    return run


def command_line(_):
    command = [sys.executable, "-m", "stablemix", "plan", "Thermostat-v0"]
    return lambda: subprocess.run(command, capture_output=True, check=True).returncode


def sized(title, sizes, contestants, tolerance, as_chain=False):
    """A job for each of the thermostat's sizes, then of the Garnet's."""
    for build, counts in zip((thermostat, garnet), sizes, strict=True):
        for states in counts:
            model = partial(chain_of, build, states) if as_chain else partial(build, states)
            yield Job(f"{title}, {build.__name__} {states:,}", model, contestants, tolerance)


def conic_peers(form):
    return {name: partial(peers.transcription, form, name.upper()) for name in ("Clarabel", "SCS")}


STATE, LIFTED = ({"ours": partial(surrogate, form)} for form in ("state", "lifted"))
OPTIMAL = {"ours": optimal_gain, "mdpsolver": peers.mdpsolver_gain}
FAST = {"ours": partial(planned, stablemix.FastMixingAgent)}
STABLE = {"ours": partial(planned, partial(stablemix.StableLPAgent, delta=0.1))}
SLEM = {"ours": slem, "ARPACK": peers.arpack_slem, "deeptime": peers.deeptime_slem}
FROM_ONE = {"ours": partial(mixing_time, 0, 1 / 8), "PyDTMC": peers.pydtmc_mixing_time}
FROM_ALL = {"ours": partial(mixing_time, None, 1 / 4), "plain loop": peers.loop_mixing_time}
ROLLOUTS = {"ours": rollouts, "QuantEcon": peers.quantecon_rollouts}


def own_steps(mdp):
    return peers.stepping(stablemix.TabularEnv(mdp))


JOBS = [
    *sized("State surrogate", ([44, 104], [41, 103]), STATE | conic_peers("state"), 1e-3),
    *sized("State surrogate", ([10_560], [10_300]), STATE, 1e-3),
    *sized("Lifted surrogate", ([30], [15]), LIFTED | conic_peers("lifted"), 1e-3),
    *sized("Lifted surrogate", ([1000], [500]), LIFTED, 1e-3),
    *sized("Optimal gain", ([10_560], [10_300]), OPTIMAL | {"HiGHS": peers.highs_gain}, 1e-5),
    *sized("Optimal gain", ([101_200], [103_000]), OPTIMAL, 1e-5),
    *sized("FastMixingAgent", ([104], [103]), FAST | {"SLSQP": peers.slsqp_slem}, 1e-2),
    *sized("FastMixingAgent", ([1260, 10_560], [1030, 10_300, 103_000]), FAST, 0),
    *sized("StableLPAgent", ([104, 1260, 10_560], [103, 1030, 10_300]), STABLE, 0),
    *sized("SLEM", ([1000], [1030]), SLEM | {"PyDTMC": peers.pydtmc_slem}, 1e-6, as_chain=True),
    *sized("SLEM", ([10_560], [10_300]), SLEM, 1e-6, as_chain=True),
    *sized("Mixing time from one start", ([1000], [1030]), FROM_ONE, 0, as_chain=True),
    *sized("Mixing time", ([1000, 10_560], [1030, 10_300]), FROM_ALL, 0, as_chain=True),
    *sized("10⁷ rollout steps", ([44], [10_300]), ROLLOUTS, 0.02),
    Job(
        "10⁵ calls of env.step", partial(thermostat, 44), {"ours": own_steps, "FrozenLake": peers.frozen_lake_steps}, 0
    ),
    *sized("Write and read a table", ([], [10_300, 103_000]), {"ours": partial(round_trip, ".csv")}, 0),
    *sized("Write and read an archive", ([], [103_000]), {"ours": partial(round_trip, ".npz")}, 0),
    Job("Command line, whole process", int, {"ours": command_line}, 0),
]
