"""Reproduce the unknown models' figures in docs/accuracy.md: `python scripts/check_learning.py [PART ...]`."""

import argparse
import contextlib
import runpy
import tempfile
from pathlib import Path

import gymnasium as gym
import numpy as np

import stablemix
from stablemix.envs import families
from stablemix.envs.sampling import AliasSampler
from stablemix.formatting import format_steps, format_table

ENVIRONMENTS = ("Thermostat", "MachineReplacement", "Inventory")
LEARNERS = ("PPO", "A2C", "DQN")
TIMESTEPS, SEEDS, TRIALS = 100_000, range(5), 200
EXAMPLES = Path(__file__).resolve().parent.parent / "agents"


def make(name):
    return gym.make(f"stablemix/{name}-v0")


def scored(name, method, policies):
    """A row of the true loss and mixing time, each seed's."""
    env = make(name)
    results, best = [stablemix.evaluate(env, policy) for policy in policies], stablemix.optimal_plan(env).gain
    losses = " ".join(f"{100 * (best - result.gain) / abs(best):.1f}" for result in results)
    return [name, method, losses, " ".join(format_steps(result.mixing_time()) for result in results)]


def show_scores(rows):
    print(format_table(["environment", "method", "gain lost (%)", "mixing time"], rows))


def learning(_):
    rows = []
    for name in ENVIRONMENTS:
        rows.append(scored(name, "knows P", [stablemix.FastMixingAgent(make(name))]))
        agents = [stablemix.LearningAgent(make(name), seed=seed).learn(TIMESTEPS) for seed in SEEDS]
        rows.append(scored(name, "LearningAgent", agents))
    show_scores(rows)


def trained_tables(name, learner, seed, folder):
    """The sampled and the greedy policy of a learner with its default settings, trained unless `folder` has them."""
    path = folder / f"{name}-{learner}-{seed}.npz"
    if not path.exists():
        import stable_baselines3
        import torch

        torch.set_num_threads(1)
        env = make(name)
        model = getattr(stable_baselines3, learner)("MlpPolicy", env, seed=seed, device="cpu").learn(TIMESTEPS)
        np.savez(path, sampled=stablemix.policy_table(model, env), greedy=stablemix.policy_table(model, env, True))
    with np.load(path) as tables:
        return dict(tables)


def baselines(args):
    rows = []
    with tempfile.TemporaryDirectory() as scratch:
        folder = args.tables or Path(scratch)
        folder.mkdir(parents=True, exist_ok=True)
        for name in ENVIRONMENTS:
            for learner in LEARNERS:
                runs = [trained_tables(name, learner, seed, folder) for seed in SEEDS]
                rows += [scored(name, f"{learner}, {kind}", [run[kind] for run in runs]) for kind in runs[0]]
    show_scores(rows)


def sampled_estimate(mdp, tries, noise, seed):
    """An estimate from `tries` steps of every pair, whose rewards have normal noise."""
    rng, pairs = np.random.default_rng(seed), np.repeat(np.flatnonzero(mdp.mask), tries)
    rewards = mdp.r.ravel()[pairs] + noise * rng.normal(size=len(pairs))
    return stablemix.estimate_mdp(*divmod(pairs, mdp.n_actions), rewards, AliasSampler(mdp.P).draw(pairs, rng))


def covered(mdp, intervals, policy):
    """Whether each interval holds the truth, and then their widths."""
    truth = stablemix.evaluate(mdp, policy)
    ends = intervals.gain, intervals.slem, intervals.mixing_time
    values = truth.gain, truth.slem, truth.mixing_time()
    return [*(value in each for value, each in zip(values, ends, strict=True)), *(high - low for low, high in ends)]


def coverage(_):
    rows, garnet = [], families.garnet(15, 4, 8)
    for name, mdp, tries, noise, criterion in (
        ("MachineReplacement", families.machine_replacement(), 100, 0.0, "slem"),
        ("Garnet with equal rewards", garnet.replace(r=np.ones(garnet.r.shape)), 30, 1.0, "mixing_time"),
    ):
        fixed, trials = stablemix.FastMixingAgent(mdp, criterion=criterion).policy, []
        for seed in range(TRIALS):
            estimate = sampled_estimate(mdp, tries, noise, seed)
            plan = stablemix.FastMixingAgent(estimate, criterion=criterion).plan
            trials.append(
                [covered(mdp, estimate.intervals(fixed, tuned=False), fixed), covered(mdp, plan.intervals, plan)]
            )
        for policy, results in zip(("fixed", "planned"), np.swapaxes(trials, 0, 1), strict=True):
            shares = [f"{share:.1%}" for share in results[:, :3].mean(axis=0)]
            rows.append([name, policy, *shares, ", ".join(f"{w:.2g}" for w in np.median(results[:, 3:], axis=0))])
    print(format_table(["model", "policy", "gain", "SLEM", "mixing time", "median widths"], rows))


def continuous(_):
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        for example in ("pendulum.py", "blackout.py"):
            runpy.run_path(str(EXAMPLES / example))


def main():
    parts = {part.__name__: part for part in (learning, coverage, continuous, baselines)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(parts)} (default: all)")
    parser.add_argument("--tables", type=Path, metavar="FOLDER", help="keep the baselines' policies here for reuse")
    args = parser.parse_args()
    if unknown := set(args.parts) - parts.keys():
        parser.error(f"there is no part {min(unknown)!r}")
    for name in args.parts or parts:
        print(f"\n{name}", flush=True)
        parts[name](args)


if __name__ == "__main__":
    main()
