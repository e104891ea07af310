"""The exact long-run values of a policy."""

import math
from collections.abc import Hashable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, singledispatch
from itertools import islice
from typing import TYPE_CHECKING, Any, TypeAlias, cast

import numpy as np
from numpy.typing import ArrayLike

from stablemix.arrays import Floats, read_only
from stablemix.chains import Chain
from stablemix.chains.continuous import chain_of
from stablemix.chains.mixing import LowerBound
from stablemix.errors import ModelError
from stablemix.formatting import format_slem, format_steps, per, units
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import whole
from stablemix.quantities import Quantity, as_quantity

if TYPE_CHECKING:
    import gymnasium as gym

Model: TypeAlias = "MDP | gym.Env | gym.vector.VectorEnv"
Law: TypeAlias = Hashable | dict[Any, float] | ArrayLike  # one state's label, or probabilities


@dataclass(frozen=True, eq=False, repr=False)
class Evaluation:
    """A policy's long-run values, each computed from the policy itself on first use.

    Arrays have a row for every state of the model. States that an episodic task can never reach are left out of
    the analysis: they have no mass, and the gain of a restart. A `start` is a state's label or a law.

    If the model has a `period`, distances are to the steady cycle at the same hour, and the SLEM and the bound leave
    out the clock's roots of unity. If it has a `unit` of time, that takes the place of a step throughout: times have
    their continuous-time values, sums over steps are integrals, and the SLEM and the bound are factors per unit.
    """

    mdp: MDP
    policy: Floats

    def __post_init__(self) -> None:
        vars(self)["policy"] = read_only(self.mdp.as_policy(self.policy))

    def __reduce__(self) -> tuple[object, ...]:
        """Only what defines it is pickled: the cached values hold factorisations."""
        return type(self), tuple(getattr(self, each.name) for each in fields(self) if each.init)

    @cached_property
    def chain(self) -> Chain:
        """The induced chain M = ΠP on the analysed states. It holds the values that have been computed."""
        core = self.mdp.core
        return chain_of(core.chain(self.policy[self.mdp.analysed]), core.initial, core.phase, core.rate)

    @cached_property
    def core(self) -> "Evaluation":
        """The same policy on the analysed states alone."""
        return self._sharing_chain(self.mdp.core, self.policy[self.mdp.analysed])

    @cached_property
    def uniformised(self) -> "Evaluation":
        """In continuous time, the same policy with each step of P counted as 1. The optimiser descends on this."""
        if self.mdp.rate is None:
            return self
        steps = Evaluation(self.mdp.replace(unit=None, rate=None), self.policy)
        vars(steps)["chain"] = self.chain.uniformised
        return steps

    def on(self, mdp: MDP) -> "Evaluation":
        """The same policy on a model whose core this one is. The other states take their first available action."""
        if self.mdp is mdp:
            return self
        policy = (mdp.mask & (mdp.mask.cumsum(axis=1) == 1)).astype(float)
        policy[mdp.analysed] = self.policy
        return self._sharing_chain(mdp, policy)

    def _sharing_chain(self, mdp: MDP, policy: Floats) -> "Evaluation":
        other = Evaluation(mdp, policy)
        vars(other)["chain"] = self.chain
        return other

    @cached_property
    def gain_by_state(self) -> Floats:
        """The long-run reward per step from each start."""
        gains = self.chain.averages((self.policy * self.mdp.r).sum(axis=1)[self.mdp.analysed])
        return read_only(self._on_all_states(gains, fill=float(self.chain.initial @ gains)))

    @cached_property
    def gain(self) -> float:
        """The long-run reward per step. Where it depends on the start, its mean under the model's `initial`."""
        gains = self.gain_by_state[self.mdp.analysed]
        return float(gains[0] if (gains == gains[0]).all() else self.chain.initial @ gains)

    @cached_property
    def stationary(self) -> Floats:
        """η, the long-run share of time in each state (from `initial`, where the start matters)."""
        return read_only(self._on_all_states(self.chain.stationary))

    @cached_property
    def occupancy(self) -> Floats:
        """x(s, a) = η(s) π(a|s)."""
        return read_only(self.stationary[:, None] * self.policy)

    @cached_property
    def bias(self) -> Floats:
        """h(s) = Σₜ (E[rₜ | s] − gain): what a start earns in all, beyond the gain. Its long-run average is 0."""
        surplus = ((self.policy * self.mdp.r).sum(axis=1) - self.gain_by_state)[self.mdp.analysed]
        pinned = self.chain.long_run.bias(surplus) * self.mdp.step_time
        return read_only(self._on_all_states(pinned - self.chain.long_run.averages(pinned)))

    @property
    def slem(self) -> float:
        """The second largest modulus among M's eigenvalues."""
        return self.chain.slem

    @property
    def slem_error(self) -> float:
        """An estimate of how far `slem` can be from the truth."""
        return self.chain.slem_error

    @property
    def bound(self) -> float:
        """σ₂ ≥ SLEM, with TVₜ(s) ≤ σ₂ᵗ / (2√η(s)) at every step. It is 1 if some state is transient."""
        return self.chain.bound

    def mixing_time(self, epsilon: float = 0.25, start: Law = None, *, exact: bool = False) -> int | float:
        """The first step at which every start, or the given one, is within `epsilon` of η in total variation.

        Args:
            epsilon: The total variation that counts as mixed.
            start: A state's label or a law. By default the worst state.
            exact: Try every start, however long that takes.

        Returns:
            The time, or infinity if that never happens. On a large model it may be a lower bound from the likely worst
            starts, which prints with ">=".

        Raises:
            ModelError: `epsilon` is not between 0 and 1, or `start` is not a state or a law of the model.
        """
        return self.chain.mixing_time(epsilon, self._start(start), exact)

    def mean_mixing_time(self, start: Law = None, *, exact: bool = False) -> float:
        """Σₜ d(t), where d(t) is the total variation from η at step t: the mixing time averaged over every epsilon.

        Args:
            start: Where the fleet starts. By default d(t) is the largest over all states, at each step.
            exact: Try every start, however long that takes.

        Returns:
            The sum, to about five digits, or infinity if the chain never mixes. On a large model it may be a lower
            bound from the likely worst starts, which prints with ">=".

        Raises:
            ModelError: `start` is not a state or a law of the model.
        """
        return self.chain.mean_mixing_time(self._start(start), exact)

    def worst_start(self) -> Hashable:
        """The label of the state that is slowest to mix. If the policy has a trap, it is in the trap."""
        return self.mdp.states[self.mdp.analysed[self.chain.worst_start()]]

    @property
    def why_never(self) -> str | None:
        """Why the policy never mixes from its worst start, or None if it does."""
        chain, found = self.chain, self.chain.blocks
        if chain.converges:
            return None
        if found.n_classes == 1:
            return f"it is periodic, with period {chain.cycles.period}"
        sizes = np.bincount(found.of_state)[found.of_state]
        trap = int(np.where(found.recurrent, sizes, np.inf).argmin())
        name = self.mdp.core.name_state(trap)
        where = (
            f"stuck for ever in {name}"
            if sizes[trap] == 1
            else f"never leaves the {sizes[trap]:,} states around {name}"
        )
        return f"it has {found.n_classes:,} recurrent classes, and {'is ' if sizes[trap] == 1 else ''}{where}"

    def tv_curve(self, steps: int, start: Law = None, *, every: float = 1) -> Floats:
        """The total variation from η at t = 0, ..., steps.

        Args:
            steps: The last step.
            start: A state's label or a law. By default the worst state at each step.
            every: In continuous time, the points are at 0, every, ..., steps · every.

        Returns:
            The steps + 1 distances.

        Raises:
            ModelError: An argument is not valid.
        """
        return self.chain.tv_curve(steps, self._start(start), every)

    def limit(self, start: Law) -> Floats:
        """The long-run law from a start. It is `stationary`, unless there are several recurrent classes.

        Args:
            start: Where the shock puts the fleet: a state's label or a law.

        Returns:
            S probabilities.

        Raises:
            ModelError: `start` is not a state or a law of the model.
        """
        return self._on_all_states(self.chain.limit(self._start(start)))

    def steady_cycle(self, start: Law) -> Floats:
        """The laws that a fleet from `start` tends to, hour by hour.

        Args:
            start: Where the shock puts the fleet: a state's label or a law.

        Returns:
            A (period, S) array, whose row t mod period is the law at step t. With no clock there is one row,
            `limit(start)`.

        Raises:
            ModelError: `start` is not a state or a law of the model.
        """
        return np.array([self._on_all_states(law) for law in self.chain.steady_cycle(analysed_law(self.mdp, start))])

    def laws(self, steps: int, start: Law, *, every: float = 1) -> Iterator[Floats]:
        """The law of the state at t = 0, ..., steps.

        Args:
            steps: The last step.
            start: Where the shock puts the fleet: a state's label or a law.
            every: In continuous time, the time between the points.

        Returns:
            An iterator over the steps + 1 laws, each of S probabilities.

        Raises:
            ModelError: `start` is not a state or a law of the model, or `steps` is not a whole number.
        """
        first = analysed_law(self.mdp, start)
        return map(self._on_all_states, islice(self.chain.laws(first, every), whole("steps", steps, 0) + 1))

    def response(self, steps: int, start: Law, quantity: Quantity = None, *, every: float = 1) -> Floats:
        """A fleet's mean reward, or mean `quantity`, at t = 0, ..., steps after a shock.

        Args:
            steps: The last step.
            start: Where the shock puts the fleet: a state's label or a law.
            quantity: An (S, A) or (S,) array, or a function of (state, action) labels.
            every: In continuous time, the time between the points.

        Returns:
            The steps + 1 means.

        Raises:
            ModelError: `start` or `quantity` does not fit the model.
        """
        table = self.mdp.r if quantity is None else as_quantity(self.mdp, quantity, "The quantity")
        per_state = (self.policy * table).sum(axis=1)
        return np.array([law @ per_state for law in self.laws(steps, start, every=every)])

    def to_dict(self) -> dict[str, object]:
        """The headline values, fit for JSON: an infinite mixing time is None."""
        return self.headline()

    def headline(self, epsilon: float = 0.25, start: Law = None) -> dict[str, object]:
        steps, mean = self.mixing_time(epsilon, start), self.mean_mixing_time(start)
        return {
            "gain": self.gain,
            "slem": self.slem,
            "slem_error": self.slem_error,
            "bound": self.bound,
            "mixing_time": None if steps == math.inf else (int(steps) if isinstance(steps, int) else float(steps)),
            "mixing_time_is_exact": not isinstance(steps, LowerBound),
            "mean_mixing_time": None if mean == math.inf else float(mean),
            "mean_mixing_time_is_exact": not isinstance(mean, LowerBound),
            "unit": self.mdp.unit or "step",
        }

    def __str__(self) -> str:
        text = (
            f"gain {self.gain:.7g}, SLEM {format_slem(self.slem, self.slem_error)}, "
            f"bound {format_slem(self.bound)}, mixing time {format_steps(self.mixing_time())}"
        )
        if self.why_never:
            text += f" ({self.why_never})"
        unit = self.mdp.unit
        return text if unit is None else f"{text} (times in {units(unit)}, the rest {per(unit)})"

    def __repr__(self) -> str:
        return f"<{type(self).__name__} with gain {self.gain:.7g} on {self.mdp!r}>"

    def _start(self, start: Law) -> Floats | None:
        return None if start is None else analysed_law(self.mdp, start)

    def _on_all_states(self, values: Floats, fill: float = 0.0) -> Floats:
        spread = np.full(self.mdp.n_states, fill)
        spread[self.mdp.analysed] = values
        return spread


def analysed_law(mdp: MDP, given: Law, name: str = "start") -> Floats:
    """A state or a law of the model, as a law on its analysed states."""
    law = mdp.law(given, name)
    outside = np.setdiff1d(np.flatnonzero(law), mdp.analysed)
    if len(outside):
        raise ModelError(f"{name} has mass on {mdp.name_state(outside[0])}, which the task can never reach.")
    return law[mdp.analysed]


@singledispatch
def policy_of_agent(agent: object, model: Model) -> ArrayLike:
    """The table of a plan or an agent, or else the argument itself. Layers above register other kinds of agent."""
    return cast(ArrayLike, getattr(agent, "policy", agent))


def evaluate(model: Model, policy: object) -> Evaluation:
    """The exact long-run values of a policy.

    Args:
        model: An `MDP`, or an environment with known transitions.
        policy: An (S, A) table of probabilities, one action position per state, a plan, or an agent.

    Returns:
        An `Evaluation`, which computes each value on first use.

    Raises:
        ModelError: The policy does not fit the model, or its rows are not distributions.

    Examples:
        >>> switch = MDP([[[0, 1], [1, 0]], [[1, 0], [0, 1]]], [[1, 0], [0, 0]], layout="ass")
        >>> evaluate(switch, [[0.5, 0.5], [0.5, 0.5]]).gain
        0.25
    """
    mdp = as_mdp(model)
    return Evaluation(mdp, mdp.as_policy(policy_of_agent(policy, model)))
