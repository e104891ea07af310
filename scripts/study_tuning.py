"""Tune PPO, A2C and DQN by random search, and write the winners to the settings file that `compare` reads.

Every candidate is trained on a few families, and the best go on to all the others. A candidate's score is the mean
share that its better policy, greedy or sampled, earns of the way from the uniform policy's gain to the optimum.
"""

import json
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

import numpy as np

from stablemix import MDP
from stablemix.baselines import Method, compare
from stablemix.baselines.learners import LEARNERS, SETTINGS_FILE
from stablemix.baselines.running import CACHE
from stablemix.envs import FAMILIES

FIRST_ROUND = ("Thermostat", "Inventory", "Forest", "GridWorld")
NETWORKS = (  # on one-hot observations, no hidden layer means a table, which takes much larger steps
    ([], (0.01, 0.03, 0.1)),
    ([64], (0.001, 0.003, 0.01)),
)
COMMON = {"n_envs": [64], "episode_steps": [100, 1000], "gamma": [0.97, 0.99, 0.997]}
CHOICES: dict[str, dict[str, list[Any]]] = {
    "ppo": {
        "n_steps": [16, 32],
        "batch_size": [512],
        "n_epochs": [4],
        "gae_lambda": [0.5, 0.8, 0.95],
        "ent_coef": [0.0, 0.01, 0.03, 0.1],
    },
    "a2c": {
        "n_steps": [4, 8],
        "gae_lambda": [0.5, 0.8, 1.0],
        "normalize_advantage": [False, True],
        "ent_coef": [0.0, 0.01, 0.03, 0.1],
    },
    "dqn": {
        "batch_size": [128, 256],
        "train_freq": [2],
        "learning_starts": [1000],
        "target_update_interval": [256, 1024],
        "exploration_fraction": [0.2, 0.6],
        "n_steps": [1, 3],
    },
}


def candidate(learner: str, rng: np.random.Generator) -> dict[str, Any]:
    def pick(options: Any) -> Any:
        return options[rng.integers(len(options))]

    layers, rates = pick(NETWORKS)
    drawn = {name: pick(options) for name, options in (COMMON | CHOICES[learner]).items()}
    return drawn | {"learning_rate": pick(rates), "policy_kwargs": {"net_arch": layers}}


def score(learner: str, settings: dict[str, Any], models: list[MDP], args: Namespace) -> float:
    shares = []
    for mdp in models:
        methods = ["optimal", "uniform", {learner: Method(learner, **settings)}]
        result = compare(mdp, methods, args.timesteps, seeds=1, rollouts=2, workers=1, cache=args.cache)
        if result.failures:
            raise SystemExit(result.failures[0])
        best, uniform, *learned = (row["gain"] for row in result.rows)
        shares.append((max(learned) - uniform) / (best - uniform))
    print(f"{learner} {np.mean(shares):.4f} {np.round(shares, 3).tolist()} {settings}", flush=True)
    return float(np.mean(shares))


def tune(learner: str, args: Namespace) -> tuple[dict[str, Any], float]:
    rng = np.random.default_rng(LEARNERS.index(learner))
    candidates = [candidate(learner, rng) for _ in range(args.candidates)]
    few = [family.build() for family in FAMILIES if any(name in family.id for name in FIRST_ROUND)]
    finalists = sorted(candidates, key=lambda settings: -score(learner, settings, few, args))[: args.finalists]
    models = [family.build() for family in FAMILIES]
    return max(((each, score(learner, each, models, args)) for each in finalists), key=lambda scored: scored[1])


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--timesteps", type=int, default=100_000)
    parser.add_argument("--candidates", type=int, default=16, help="for each learner")
    parser.add_argument("--finalists", type=int, default=3)
    parser.add_argument("--cache", default=CACHE)
    parser.add_argument("--output", type=Path, default=SETTINGS_FILE)
    args = parser.parse_args()
    winners = {learner: tune(learner, args) for learner in LEARNERS}
    record = {name: getattr(args, name) for name in ("timesteps", "candidates", "finalists")}
    record |= {"first_round": FIRST_ROUND, "scores": {name: round(won[1], 4) for name, won in winners.items()}}
    settings = {learner: won[0] for learner, won in winners.items()}
    args.output.write_text(json.dumps(settings | {"tuning": record}, indent=2) + "\n")


if __name__ == "__main__":
    main()
