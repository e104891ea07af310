"""The jobs. A contestant takes a model and returns the function to time, which returns its answer."""

import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import peers
from models import clusters, garnet, lattice, queue, stages, thermostat

import stablemix


class Job(NamedTuple):
    name: str
    model: Callable
    contestants: dict[str, Callable]
    tolerance: float


def compile_kernels():
    """Fill the cache of compiled code, so that no job is timed with the compiler."""
    for mdp in (lattice(12**3), clusters(2000)):
        plan = stablemix.optimal_plan(mdp)
        stablemix.slem(mdp.chain(0.9 * plan.policy + 0.1 / mdp.n_actions))
    for criterion in ({}, {"criterion": "slem"}):
        str(stablemix.FastMixingAgent(garnet(1030), **criterion).plan)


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
    fresh = [mdp.replace() for _ in range(5)]  # so that no run finds what the last one cached
    return lambda: stablemix.optimal_plan(fresh.pop()).gain_by_state.mean()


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
        return steps, "lower bound" if isinstance(steps, stablemix.chains.AtLeast) else ""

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
STORM = {"ours": optimal_gain, "Storm": peers.storm_gain}
OPTIMAL = STORM | {"mdpsolver": peers.mdpsolver_gain}
FAST = {"ours": partial(planned, stablemix.FastMixingAgent)}
STABLE = {"ours": partial(planned, partial(stablemix.StableLPAgent, delta=0.1))}
SLEM = {"ours": slem, "ARPACK": peers.arpack_slem, "deeptime": peers.deeptime_slem}
FROM_ONE = {"ours": partial(mixing_time, 0, 1 / 8), "PyDTMC": peers.pydtmc_mixing_time}
FROM_ALL = {"ours": partial(mixing_time, None, 1 / 4), "plain loop": peers.loop_mixing_time}
ROLLOUTS = {"ours": rollouts, "QuantEcon": peers.quantecon_rollouts}


def own_steps(mdp):
    return peers.stepping(stablemix.TabularEnv(mdp))


JOBS = [
    *sized("State surrogate", ([44], [41]), STATE | conic_peers("state"), 1e-3),
    *sized("State surrogate", ([1260], []), STATE, 1e-3),
    *sized("Lifted surrogate", ([], [15]), LIFTED | conic_peers("lifted"), 1e-3),
    *sized("Optimal gain", ([10_560], []), OPTIMAL | {"HiGHS": peers.highs_gain}, 1e-5),
    *sized("Optimal gain", ([], [10_300, 103_000]), OPTIMAL, 1e-5),
    *(
        Job(f"Optimal gain, {build.__name__} {states:,}", partial(build, states), STORM, 1e-5)
        for build, states in ((queue, 5000), (stages, 20_000), (clusters, 20_000), (lattice, 8000), (lattice, 46**3))
    ),
    *sized("FastMixingAgent", ([104, 1260, 10_560], [103, 1030, 10_300, 103_000]), FAST, 0),
    *sized("StableLPAgent", ([104, 1260], [1030, 10_300]), STABLE, 0),
    *sized("SLEM", ([1000], [1030]), SLEM | {"PyDTMC": peers.pydtmc_slem}, 1e-6, as_chain=True),
    *sized("SLEM", ([10_560], [10_300]), SLEM, 1e-6, as_chain=True),
    *sized("Mixing time from one start", ([1000], [1030]), FROM_ONE, 0, as_chain=True),
    *sized("Mixing time", ([1000], [1030]), FROM_ALL, 0, as_chain=True),
    *sized("Mixing time", ([10_560], [10_300]), {"ours": FROM_ALL["ours"]}, 0, as_chain=True),
    *sized("10⁷ rollout steps", ([44], [10_300]), ROLLOUTS, 0.02),
    Job(
        "10⁵ calls of env.step", partial(thermostat, 44), {"ours": own_steps, "FrozenLake": peers.frozen_lake_steps}, 0
    ),
    *sized("Write and read a table", ([], [10_300, 103_000]), {"ours": partial(round_trip, ".csv")}, 0),
    *sized("Write and read an archive", ([], [103_000]), {"ours": partial(round_trip, ".npz")}, 0),
    Job("Command line, whole process", int, {"ours": command_line}, 0),
]
