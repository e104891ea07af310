"""Intervals for a policy's real figures, which hold even if the policy was planned on the same data."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from stablemix.arrays import Floats, Ints, group_sums
from stablemix.estimation.mixing import ALWAYS_EXACT, MixingOfDraws
from stablemix.estimation.tally import Tally
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_slem, format_steps, format_table
from stablemix.mdp import MDP
from stablemix.mdp.outcomes import summed_outcomes
from stablemix.parameters import number, whole
from stablemix.planning.optimal import solve_optimal
from stablemix.progress import progress_bar

REPLANS = 8  # the optimism is a mean whose terms vary little, so a few draws settle it
FEW_TRIES = 10  # below this, an outcome with a chance of 1/4 goes unseen in one data set in twenty


class Interval(NamedTuple):
    """The values from `low` to `high`. `value in interval` allows for rounding."""

    low: float
    high: float

    def __contains__(self, value: Any) -> bool:
        slack = 1e-9 * abs(value) if math.isfinite(value) else 0
        return bool(self.low - slack <= value <= self.high + slack)


@dataclass(frozen=True)
class Intervals:
    """Where a policy's real figures lie. Each is (low, high), and `value in interval` tests one.

    Attributes:
        gain: Of the long-run reward per step.
        slem: Only its upper end is estimated. The lower one is always 0: where eigenvalues meet, as they do at a
            policy tuned for the SLEM, any noise raises the SLEM, so the data cannot rule out a far lower one.
        mixing_time: In steps. The upper end may be infinite.
        level: The share of data sets for which each interval should hold the truth.
        optimism: How far the gain's lower end was moved down, because planning picks the pairs that were lucky.
        thin_share: The share of its time that the policy spends on pairs with fewer than ten tries.
        thin_pair: The one of those that it uses most, as (state, action), or None.
        mixing_note: What the mixing time's interval is about, if the model is too large for the usual one.
    """

    gain: Interval
    slem: Interval
    mixing_time: Interval
    level: float
    optimism: float
    thin_share: float
    thin_pair: tuple[Hashable, Hashable] | None
    mixing_note: str = ""

    @property
    def flattery(self) -> float:
        """Another name for `optimism`."""
        return self.optimism

    @property
    def notes(self) -> list[str]:
        """The sentences that a printout adds below the table."""
        notes = [self.mixing_note] if self.mixing_note else []
        if self.thin_share >= 0.01:
            notes.append(
                f"The policy spends {self.thin_share:.0%} of its time on pairs with fewer than {FEW_TRIES} tries, most "
                f"of all on {self.thin_pair!r}. There even the intervals may be too narrow. Collect more data, or "
                "raise min_count."
            )
        return notes

    def to_dict(self) -> dict[str, Any]:
        """Fit for JSON: an infinite mixing time is None."""
        report = {name: value for name, value in vars(self).items() if name != "mixing_note"}
        for name in ("gain", "slem", "mixing_time"):
            report[name] = [end if math.isfinite(end) else None for end in report[name]]
        thin_pair = None if self.thin_pair is None else repr(self.thin_pair)
        return report | {"flattery": self.optimism, "thin_pair": thin_pair, "notes": self.notes}

    def __str__(self) -> str:
        rows = [
            ["gain", *(f"{end:.5g}" for end in self.gain)],
            ["SLEM", *map(format_slem, self.slem)],
            ["mixing time", *map(format_steps, self.mixing_time)],
        ]
        return "\n".join([format_table([f"{100 * self.level:g}% interval", "from", "to"], rows), *self.notes])


class Posterior:
    """Each row of P is Dirichlet(counts), and each mean reward is Student's t around the observed one.

    A row may also have outcomes that were never seen. So in half of the draws every row gets a fraction of one more
    count, either on its own state or on where its action leads in two steps. A prior over all states would be dense,
    and would make every chain mix fast. A clock allows neither, so there it is on an outcome seen at the same hour.
    """

    def __init__(self, mdp: MDP, tally: Tally, seed: int | np.random.Generator | None) -> None:
        self.mdp, self.tally, self._rng = mdp, tally, np.random.default_rng(seed)
        self._pairs = np.flatnonzero(tally.tries)
        self._onward, self._unseen = _onward_entries(tally), _unseen_counts(tally, self._pairs)
        self._reward_error, self._freedom = _reward_errors(tally, self._pairs)

    def draw(self) -> MDP:
        tally, pairs, rng = self.tally, self._pairs, self._rng
        pair = np.r_[tally.pair, pairs]
        weight = np.asarray(rng.gamma(np.r_[tally.count, self._unseen * max(rng.uniform(-1, 1), 0)]))
        weight[weight < 1e-9] = 0
        P, r, mask = summed_outcomes(
            pair,
            np.r_[tally.following, self._unseen_outcomes()],
            weight / group_sums(pair, weight)[pair],
            np.r_[tally.reward, self.mdp.r.ravel()[pairs]],
            tally.shape,
        )
        noise = group_sums(pairs, self._reward_error * rng.standard_t(self._freedom), r.size).reshape(r.shape)
        return MDP(P, r + noise, mask=mask, initial=self.mdp.initial, period=self.mdp.period)

    def _unseen_outcomes(self) -> Ints:
        if self.mdp.period:
            return self._outcomes_of_the_same_hour()
        rng, (first, end) = self._rng, self._onward
        entries = rng.integers(*_entries_of(self.tally, self._pairs, self._pairs + 1))
        further = self.tally.following[rng.integers(first[entries], end[entries])]
        return np.where(rng.random(len(entries)) < 0.5, self.tally.state[entries], further)

    def _outcomes_of_the_same_hour(self) -> Ints:
        hours = self.mdp.phase[self.tally.state]
        own, order = self.mdp.phase[self._pairs // self.mdp.n_actions], np.argsort(hours, kind="stable")
        first, end = np.searchsorted(hours[order], [own, own + 1])
        return self.tally.following[order[self._rng.integers(first, end)]]


def _entries_of(tally: Tally, first_pair: Ints, end_pair: Ints) -> tuple[Ints, Ints]:
    return np.searchsorted(tally.pair, first_pair), np.searchsorted(tally.pair, end_pair)


def _onward_entries(tally: Tally) -> tuple[Ints, Ints]:
    """For each entry, the range of those that repeat its action from its next state, or else of its own pair's.

    A pair that was only ever seen to stay put borrows the entries of all its state's actions.
    """
    n_actions = tally.shape[1]
    again = tally.following * n_actions + tally.pair % n_actions
    again = np.where(tally.tries.ravel()[again] > 0, again, tally.pair)
    stuck = (tally.following == tally.state) & (tally.frequency == 1)
    first = np.where(stuck, tally.state * n_actions, again)
    return _entries_of(tally, first, first + np.where(stuck, n_actions, 1))


def _unseen_counts(tally: Tally, pairs: Ints) -> Floats:
    """The most that each pair's unseen outcome may count: 2α, up to 1, with α estimated for each action.

    n draws from a Dirichlet process show about 1 + α log n distinct outcomes. So α is near 0 for an action that
    has been deterministic in many states.
    """
    action = pairs % tally.shape[1]
    extra = group_sums(action, tally.per_pair(np.ones(len(tally.pair)))[pairs] - 1)
    chances = group_sums(action, np.log(tally.tries.ravel()[pairs]))
    return np.minimum(2 * (extra + 1) / (chances + 1), 1)[action]


def _reward_errors(tally: Tally, pairs: Ints) -> tuple[Floats, Floats]:
    """The standard error of each pair's reward given the next state, and its degrees of freedom.

    The variance of all pairs together counts as two more observations, so that a pair tried once is not certain.
    """
    scatter, freedom = tally.per_pair(tally.scatter)[pairs], tally.per_pair(tally.count - 1)[pairs]
    pooled = scatter.sum() / max(freedom.sum(), 1)
    return np.sqrt((scatter + 2 * pooled) / (freedom + 2) / tally.tries.ravel()[pairs]), freedom + 2


def policy_intervals(
    posterior: Posterior,
    policy: Floats,
    tuned: bool,
    level: float,
    draws: int | None,
    mixing: tuple[float, Floats | None],
) -> Intervals:
    """Score the policy on drawn models, which it was not tuned to. `mixing` is the mixing time's (epsilon, start)."""
    level, mdp = number("level", level, 0.5, 0.999), posterior.mdp
    fewest = math.ceil(2 / (1 - level) - 1 - 1e-9)  # the least and the greatest of n draws cover (n - 1)/(n + 1)
    usual = 2 * fewest + 1 if mdp.n_states <= ALWAYS_EXACT else fewest
    draws = usual if draws is None else whole("draws", draws, fewest, 100_000)
    estimated, drawn = Evaluation(mdp, policy), []
    measure = MixingOfDraws(estimated.chain, *mixing)
    centre = _statistics(estimated, measure)
    with progress_bar("Drawing models", draws, "model") as bar:
        for _ in range(draws):
            drawn.append(_statistics(Evaluation(posterior.draw(), policy), measure))
            bar.update()
    ranked, outside = np.sort(drawn, axis=0), int((draws + 1) * (1 - level) / 2 + 1e-9) - 1
    low, high = _with_mirror_image(ranked[outside], ranked[-1 - outside], centre)
    optimism = _optimism(posterior) if tuned else 0.0
    thin = np.where(posterior.tally.tries < FEW_TRIES, estimated.occupancy, 0)
    state, action = divmod(int(thin.argmax()), mdp.n_actions)
    conceivable = np.r_[mdp.r[mdp.mask], ranked[:, 0]]
    return Intervals(
        Interval(*np.clip([low[0] - optimism, high[0]], conceivable.min(), conceivable.max()).tolist()),
        Interval(0.0, 1 - math.exp(low[1])),
        Interval(0, math.inf) if measure.too_slow else Interval(_steps(low[2]), _steps(high[2])),
        level,
        optimism,
        float(thin.sum()),
        (mdp.states[state], mdp.actions[action]) if thin.any() else None,
        _mixing_note(measure, mdp),
    )


def _mixing_note(measure: MixingOfDraws, mdp: MDP) -> str:
    if measure.too_slow:
        return "Some drawn chains mix never, or too slowly to be followed, so the mixing time is left open."
    if measure.fixed_start is None:
        return ""
    return f"The mixing time's interval is from {mdp.name_state(measure.fixed_start)}, the slowest start found."


def _statistics(result: Evaluation, measure: MixingOfDraws) -> Floats:
    """Gain, log gap and log(1 + mixing time): the scales on which errors are about symmetric."""
    slem, steps = measure(result.chain)
    with np.errstate(divide="ignore"):
        return np.r_[result.gain, np.log([max(1 - slem, 0), 1.0 + steps])]


def _steps(logarithm: float) -> float:
    return round(math.expm1(logarithm)) if math.isfinite(logarithm) else math.inf


def _with_mirror_image(low: Floats, high: Floats, estimated: Floats) -> tuple[Floats, Floats]:
    """Widen [low, high] to hold its reflection in the estimated value.

    Noise that moves a figure one way from the estimate to a draw may have moved it the same way from the truth to
    the estimate. For a tuned policy it moves it back instead, and the data cannot tell the two apart.
    """
    with np.errstate(invalid="ignore"):
        reflected = [2 * estimated - high, 2 * estimated - low]
    mirrored = np.where(np.isfinite(estimated), reflected, [low, high])
    return np.minimum(low, np.where(np.isfinite(high), mirrored[0], low)), np.maximum(high, mirrored[1])


def _optimism(posterior: Posterior) -> float:
    """How much gain planning finds in noise, by the bootstrap: the estimate plays the truth, and a draw the data.

    With π planned on a draw and π̂ on the estimate, it is the mean of [g_draw(π) − ĝ(π)] − [g_draw(π̂) − ĝ(π̂)]. The
    second term has mean about 0 and cancels most of the noise. Where actions truly tie, the estimate's own noise
    hides the tie and the mean is too small by √2, so it is scaled by that.
    """
    mdp, excess = posterior.mdp, []
    usual = solve_optimal(mdp).policy
    best = Evaluation(mdp, usual).gain
    for _ in range(REPLANS):
        drawn = posterior.draw()
        tuned = solve_optimal(drawn).policy
        seeming = Evaluation(drawn, tuned).gain - Evaluation(drawn, usual).gain
        excess.append(seeming + best - Evaluation(mdp, tuned).gain)
    return math.sqrt(2) * max(float(np.mean(excess)), 0.0)
