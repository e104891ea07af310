"""A model that keeps the counts it was estimated from."""

from __future__ import annotations

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from stablemix.arrays import Bools, Floats, Ints, Numbers, Sparse, read_only, refuse
from stablemix.errors import ModelError
from stablemix.estimation.intervals import Intervals, Posterior, policy_intervals
from stablemix.estimation.tally import COLUMNS, Tally, merged, supported_part
from stablemix.formatting import wrapped
from stablemix.mdp import MDP, Labels
from stablemix.mdp.labels import listing
from stablemix.mdp.outcomes import summed_outcomes
from stablemix.parameters import whole

CAVEAT = "These figures are exact on an estimate, and optimistic for a plan that was tuned to it."


class Estimate(MDP, origin="estimate"):
    """The observed frequencies and mean rewards, as an `MDP` in which only supported actions are available.

    A state that is left out keeps its row, so that policies fit the real system, but is never analysed. Its one
    available action is a guess: the one that was tried most there, or else anywhere.

    `estimate_mdp` makes one from steps.

    Args:
        tally: The counts and rewards of the observed transitions.
        states: The states' labels.
        actions: The actions' labels.
        min_count: The tries that a pair needs before a plan may use it.
        possible: See below. By default every action may exist.
        period: As for `MDP`.

    Raises:
        ModelError: If no state is ever returned to.

    Attributes:
        tally: Everything that was observed.
        used: The part of it that the model rests on.
        possible: (S, A), false for the actions that are known not to exist.
    """

    tally: Tally
    used: Tally
    possible: Bools
    min_count: int

    def __init__(
        self,
        tally: Tally,
        states: Labels,
        actions: Labels,
        min_count: int = 1,
        possible: Bools | None = None,
        period: int | None = None,
    ) -> None:
        min_count = whole("min_count", min_count, 1)
        possible = np.ones(tally.shape, dtype=bool) if possible is None else possible.copy()
        used = supported_part(tally, min_count)
        known = used.tries.any(axis=1)
        P, r, mask = _with_guesses(used, _most_tried(tally, possible)[~known], int(known.argmax()))
        initial = known / known.sum()
        super().__init__(
            P,
            r,
            mask=mask,
            initial=initial,
            states=states,
            actions=actions,
            reachable_only=True,
            caveat=CAVEAT,
            period=period,
        )
        vars(self).update(tally=tally, used=used, possible=read_only(possible), min_count=min_count)

    @property
    def mdp(self) -> MDP:
        """The model, which is this very object: so a plan made on it still knows the counts."""
        return self

    @cached_property
    def counts(self) -> Sparse:
        """How often each transition was seen, in P's shape (S*A, S)."""
        return self.tally.matrix(self.tally.count)

    @property
    def tries(self) -> Ints:
        """(S, A): how often each pair was tried."""
        return self.tally.tries

    @property
    def supported(self) -> Bools:
        """(S, A): the pairs that plans may use."""
        return self.used.tries > 0

    @property
    def left_out_states(self) -> list[Hashable]:
        """The states from which the data shows no way to the others."""
        return [self.states[s] for s in np.flatnonzero(~self.supported.any(axis=1)).tolist()]

    @property
    def left_out_pairs(self) -> list[tuple[Hashable, Hashable]]:
        """The (state, action) pairs that are not supported, in the states that are."""
        return self._labelled(self._unsupported)

    @property
    def _unsupported(self) -> Bools:
        return self.possible & ~self.supported & self.supported.any(axis=1, keepdims=True)

    def _labelled(self, pairs: Bools) -> list[tuple[Hashable, Hashable]]:
        return [(self.states[s], self.actions[a]) for s, a in np.argwhere(pairs).tolist()]

    @cached_property
    def notes(self) -> list[str]:
        """What was left out and why, and any names that may be slips."""
        tries, notes = self.tries, []
        for pairs, why in (
            (tries == 0, "never tried"),
            ((tries > 0) & (tries < self.min_count), f"tried fewer than {self.min_count} times"),
            (tries >= self.min_count, "leading where the data shows no way back"),
        ):
            if names := self._labelled(pairs & self._unsupported):
                notes.append(f"State-action pairs left out as {why}: {listing(names)}.")
        if states := self.left_out_states:
            notes.append(
                f"States left out, since the data shows no way from them to the others: {listing(states)}. "
                "A policy's action there is a guess."
            )
        if dropped := int((tries - self.used.tries)[self.supported].sum()):
            notes.append(
                f"Steps left out for entering those states: {dropped:,}. The figures assume that this never happens."
            )
        if alike := _lookalikes(self.states) + _lookalikes(self.actions):
            notes.append(f"Names that look alike, but are counted apart: {listing(alike)}.")
        return notes

    def intervals(
        self, policy: object, *, level: float = 0.95, tuned: bool = True, draws: int | None = None, seed: int | None = 0
    ) -> Intervals:
        """Intervals for the gain, SLEM and mixing time that a policy has in the real system.

        Args:
            policy: A table, an agent or a plan. A plan's mixing time is from its own start, with its own epsilon.
            level: The share of data sets for which each interval should hold the truth.
            tuned: Allow for the policy having been chosen on this data. Pass False only if it was not.
            draws: The models to draw: by default 79 at 95%, or 39 beyond 300 states.
            seed: Seeds those draws.

        Returns:
            The intervals. That of the SLEM has an upper end only.

        Raises:
            ModelError: If the policy uses a pair that the data does not support, or an option is out of range.
        """
        request = getattr(getattr(policy, "plan", policy), "request", None)
        epsilon, start = (0.25, None) if request is None else (request.epsilon, request.start)
        posterior = Posterior(self.core, self.used.among(self.analysed), seed)
        mixing = epsilon, None if start is None else start[self.analysed]
        rows = self._supported_rows(getattr(policy, "policy", policy))
        return policy_intervals(posterior, rows, tuned, level, draws, mixing)

    def _supported_rows(self, policy: Numbers) -> Floats:
        """The policy in the analysed states. What it does in the others does not matter."""
        table = self.policy_array(policy)
        if table.shape[:1] != (self.n_states,):
            raise ModelError(f"The policy must have a row for each of {self.n_states} states, not shape {table.shape}.")
        rows = table[self.analysed]
        chosen = rows[:, None] == np.arange(self.n_actions) if rows.ndim == 1 else rows > 0
        if chosen.shape == self.core.mask.shape:
            cause = "the policy uses it, but the data does not support it."
            refuse(chosen & ~self.core.mask, lambda pair: f"{self.core.name_pair(pair)}: {cause}")
        return self.core.as_policy(rows)

    def to_dict(self) -> dict[str, Any]:
        """How much data there is and what was left out, fit for JSON."""
        return {
            "steps": self.tally.total,
            "steps_used": self.used.total,
            "supported_pairs": int(self.supported.sum()),
            "left_out_pairs": int(self._unsupported.sum()),
            "left_out_states": self.n_states - len(self.analysed),
            "notes": self.notes,
        }

    def provenance(self) -> dict[str, Any]:
        """The counts, for an archive."""
        barred = np.flatnonzero(~self.possible)
        tally = {name: getattr(self.tally, name) for name in COLUMNS}
        return {"origin": "estimate", "tally": tally, "min_count": self.min_count, "barred": barred}

    @classmethod
    def from_provenance(cls, mdp: MDP, provenance: Mapping[str, Any]) -> Estimate:
        """The estimate again, from the counts in an archive."""
        possible = np.ones(mdp.mask.shape, dtype=bool)
        possible.flat[provenance["barred"]] = False
        tally = merged((mdp.n_states, mdp.n_actions), *(provenance["tally"][name] for name in COLUMNS))
        if (tally.count < 1).any() or not np.isfinite([tally.reward, tally.scatter]).all():
            raise ValueError("its counts are not valid")
        return cls(tally, mdp.states, mdp.actions, provenance["min_count"], possible, mdp.period)

    def __str__(self) -> str:
        tries = self.used.tries[self.supported]
        size = (
            f"Estimate from {self.tally.total:,} steps: {len(self.analysed):,} states and {len(tries):,} state-action "
            f"pairs, each tried {tries.min():,} to {tries.max():,} times."
        )
        lines = [size, *(self.notes or ["Nothing was left out."])]
        return "\n".join(wrapped(line) for line in lines)

    def __repr__(self) -> str:
        return f"Estimate({self.n_states:,} states, {self.n_actions:,} actions, {self.tally.total:,} steps)"


def _lookalikes(labels: Labels) -> list[tuple[str, str]]:
    """Names that differ only in case, width, spacing, hidden characters or a last full stop."""
    spellings = defaultdict(list)
    for name in labels:
        if isinstance(name, str):
            folded = unicodedata.normalize("NFKC", name).casefold()
            visible = "".join(letter for letter in folded if letter.isprintable() and not letter.isspace())
            spellings[visible.rstrip(".")].append(name)
    return [(first, other) for first, *others in spellings.values() for other in others]


def _most_tried(tally: Tally, possible: Bools) -> Ints:
    """For each state, the pair of its most tried action. Ties go to the action that was tried most anywhere."""
    score = np.where(possible, tally.tries + tally.tries.sum(axis=0) / (tally.total + 1), -1)
    return np.arange(len(score)) * tally.shape[1] + score.argmax(axis=1)


def _with_guesses(used: Tally, guesses: Ints, home: int) -> tuple[Sparse, Floats, Bools]:
    """P, r and mask. Each guessed pair leads to the state `home`, for the least reward seen."""
    ones = np.ones(len(guesses), dtype=int)
    return summed_outcomes(
        np.r_[used.pair, guesses],
        np.r_[used.following, home * ones],
        np.r_[used.frequency, ones],
        np.r_[used.reward, used.reward.min() * ones],
        used.shape,
    )
