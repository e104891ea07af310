"""Test whether an environment's real steps are those of the model that it states."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats, Ints, group_sums
from stablemix.envs.copies import borrowed
from stablemix.envs.stepping import FiniteSimulator, Step, seed_everything, walk
from stablemix.envs.wrappers import preserves_model
from stablemix.mdp import MDP

FALSE_ALARMS = 1e-3
REFUSAL = 1e-6  # the p-value below which a model is refused
ROUND, MOST_ROUNDS = 2000, 10  # steps; a second round is taken only to settle a suspicious reward
FEWEST_TRIES = 3000  # to refuse a mean reward, which a rare large one may yet explain
CONCENTRATIONS = (2.0, 50.0, 2000.0)  # rivals that are far from P, near it, and very near


@dataclass(frozen=True)
class Agreement:
    """The verdict on `transitions` observed steps. `worst` describes the transition that fits the model least."""

    transitions: int
    p_value: float
    worst: str

    @property
    def agrees(self) -> bool:
        """False for at most one in a thousand runs of an environment that does follow its model."""
        return self.p_value > FALSE_ALARMS


def check_agreement(mdp: MDP, counts: Mapping[tuple[int, int], int]) -> Agreement:
    """Test the counts of (row of P, next state) against P.

    The evidence E is a likelihood ratio of rival models to P, and so a martingale with mean 1 under P. Hence
    1/E is a valid p-value however rare a transition is, and although the visits to a pair are themselves random.
    """
    (pair, following), count = np.array(list(counts)).T, np.array(list(counts.values()))
    p = np.asarray(mdp.P[pair, following])
    row = np.unique(pair, return_inverse=True)[1]
    visits = np.bincount(row, count)[row]
    if p.all():
        evidence = _log_evidence(p, count, row)
        p_value = math.exp(-max(_combined(evidence, int(mdp.mask.sum())), 0))
        worst = np.where(row == evidence.argmax(), count - visits * p, -np.inf).argmax()
    else:
        p_value, worst = 0.0, np.where(p == 0, count, 0).argmax()
    description = (
        f"{mdp.name_pair(pair[worst])} led to {mdp.name_state(following[worst])} in {count[worst]:,} of "
        f"{int(visits[worst]):,} tries ({count[worst] / visits[worst]:.4g}), but P gives {p[worst]:.4g}."
    )
    return Agreement(int(count.sum()), p_value, description)


def _log_evidence(p: Floats, count: Ints, row: Ints) -> Floats:
    """For each row, with n = Σ c and averaged over κ: Γ(κ)/Γ(κ + n) · Π Γ(κp + c) / (Γ(κp) pᶜ).

    That is the likelihood of the counts c under a row drawn from Dirichlet(κp), over their likelihood under p.
    """
    from scipy.special import gammaln

    visits = np.bincount(row, count)
    ratios = [
        gammaln(k) - gammaln(k + visits) + np.bincount(row, gammaln(k * p + count) - gammaln(k * p) - count * np.log(p))
        for k in CONCENTRATIONS
    ]
    return np.logaddexp.reduce(ratios) - math.log(len(ratios))


def _combined(evidence: Floats, n_pairs: int) -> float:
    """The mean of two bets, in logarithms: that one pair is wrong, and that all are. An unvisited pair has E = 1."""
    unvisited = np.zeros(n_pairs - len(evidence))
    one_wrong = np.logaddexp.reduce(np.concatenate([evidence, unvisited])) - math.log(n_pairs)
    return float(np.logaddexp(one_wrong, evidence.sum()) - math.log(2))


def find_disagreement(env: gym.Env, mdp: MDP, outcome_rewards: Mapping[tuple[int, int], float] | None) -> str | None:
    """How the real `step` contradicts the model in a short seeded trial, or None if it does not.

    `outcome_rewards` gives the reward of each (row of P, next state before any restart). It is None for a model in
    arrays, which hold only mean rewards and say nothing of steps that end an episode.
    """
    rng, focus = np.random.default_rng(0), np.flatnonzero(mdp.mask)
    focus = focus[np.isin(focus // mdp.n_actions, mdp.analysed)]
    with borrowed(env, preserves_model) as real:
        seed_everything(real, 0)
        simulator, steps = FiniteSimulator(real, 0), []
        for _ in range(MOST_ROUNDS):
            steps += _round(simulator, mdp, focus, rng)
            ending = {step.action for step in steps if step.ended} if outcome_rewards is None else set()
            if not (usable := [step for step in steps if step.action not in ending]):
                return None
            agreement = check_agreement(mdp, Counter((step.action, step.following) for step in usable))
            if agreement.p_value < REFUSAL:
                return agreement.worst
            suspect, proven = _compare_rewards(usable, mdp, outcome_rewards or {})
            if suspect is None:
                return None
            if proven:
                paid = np.mean([step.reward for step in usable if step.action == suspect])
                stated = mdp.r.item(suspect)
                return f"{mdp.name_pair(suspect)} paid {paid:.4g} on average, but the model gives {stated:.4g}."
            focus = np.array([suspect])
    return None


def _round(simulator: FiniteSimulator, mdp: MDP, focus: Ints, rng: np.random.Generator) -> list[Step]:
    """Single steps from the pairs in `focus`, if starts can be set, and one long run for whatever builds up in time.

    In the result, observations are positions and each `action` is the pair s*A + a.
    """
    spaces, wanted = simulator.spaces, iter(np.resize(rng.permutation(focus), ROUND).tolist())
    chosen: list[int] = []

    def begin() -> object:
        state, action = divmod(next(wanted), mdp.n_actions)
        reached = simulator.begin(state)
        chosen[:] = [action] if reached == state else []
        return spaces.observations.values(reached)

    def choose(observation: object) -> object:
        state = simulator.position(observation)
        if len(focus) == 1 and state == focus[0] // mdp.n_actions:
            chosen[:] = [int(focus[0]) % mdp.n_actions]
        available = chosen or mdp.mask[state].nonzero()[0].tolist()
        action = available[int(rng.random() * len(available))]
        chosen.clear()
        return spaces.actions.values(action)

    steps = walk(simulator.env, begin, choose, ROUND // 2, 1 if simulator.obeyed else ROUND // 40)
    steps += walk(simulator.env, begin, choose, ROUND // 2, ROUND)
    numbered = []
    for step in steps:
        state, following, last = map(simulator.position, (step.observation, step.following, step.last))
        pair = state * mdp.n_actions + spaces.actions.position(step.action)
        numbered.append(Step(state, pair, step.reward, following, last, step.ended))
    return numbered


def _compare_rewards(
    steps: Sequence[Step], mdp: MDP, outcome_rewards: Mapping[tuple[int, int], float]
) -> tuple[int | None, bool]:
    """The pair whose rewards fit the model least, unless all fit, and whether the misfit is beyond doubt."""
    expected = np.array([outcome_rewards.get((step.action, step.last), mdp.r.item(step.action)) for step in steps])
    misfit = np.array([step.reward for step in steps]) - expected
    # Tables are typed to three digits, and simulators compute in float32.
    rounding = 1e-3 * np.minimum(np.abs(expected), np.ptp(expected)) + 1e-6 * np.abs(expected) + 1e-12
    misfit[np.abs(misfit) <= rounding] = 0
    pairs, group, tries = np.unique([step.action for step in steps], return_inverse=True, return_counts=True)
    means = group_sums(group, misfit) / tries
    scatter = group_sums(group, (misfit - means[group]) ** 2)
    variance = np.maximum(scatter / tries, scatter.sum() / max(len(steps) - len(pairs), 1))
    errors = np.sqrt(variance / tries) + group_sums(group, rounding) / tries
    worst = int((np.abs(means) / errors).argmax())
    shifted = abs(np.median(misfit)) > 0 and abs(misfit.mean()) > 4 * misfit.std() / math.sqrt(len(steps))
    if abs(means[worst]) <= 4 * errors[worst] and not shifted:
        return None, False
    return int(pairs[worst]), _is_not_zero(misfit[group == worst]) or (shifted and _is_not_zero(misfit))


def _is_not_zero(misfit: Floats) -> bool:
    """Whether the mean lies beyond six standard errors, with Bernstein's allowance for skew."""
    margin = 6 * misfit.std() / math.sqrt(len(misfit)) + 10 * np.abs(misfit).max() / len(misfit)
    return len(misfit) >= FEWEST_TRIES and bool(abs(misfit.mean()) > margin)
