"""A valid transition matrix, with each figure computed on first use."""

import cmath
import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains import decay, mixing, periods, structure
from stablemix.chains.cycle_spectrum import cycle_mode, cycle_norm
from stablemix.chains.iteration import settled_average
from stablemix.chains.long_run import LongRun
from stablemix.chains.sizes import SMALL
from stablemix.chains.spectrum import Mode, scaled, slowest_mode
from stablemix.errors import ModelError
from stablemix.threads import one_blas_thread

SMALLEST_EPSILON = 1e-10


def check_epsilon(epsilon: float) -> None:
    if not SMALLEST_EPSILON <= epsilon < 1:
        raise ModelError(f"epsilon must be at least {SMALLEST_EPSILON:g} and below 1, not {epsilon!r}.")


def _check_every(every: float) -> None:
    if every != 1:
        raise ModelError("every is for a model in continuous time. In steps, slice the result.")


class Chain:
    """`initial` matters only where there are several recurrent classes: it weighs them.

    `phase` is each state's hour, if the chain has a clock. Mixing is then towards the steady cycle.
    """

    def __init__(self, matrix: Sparse, initial: Floats | None = None, phase: Ints | None = None) -> None:
        self.matrix, self.n = matrix, matrix.shape[0]
        self.phase = np.zeros(self.n, dtype=int) if phase is None else phase
        self.period = int(self.phase.max()) + 1
        self.initial = np.full(self.n, 1 / self.n) if initial is None else initial
        self._times: dict[tuple[float, bytes | None], mixing.Mixing] = {}
        self._decays: dict[tuple[bytes | None, bool], decay.Decay] = {}

    @cached_property
    def blocks(self) -> structure.Blocks:
        return structure.blocks(self.matrix)

    @property
    def irreducible(self) -> bool:
        return len(self.blocks.closed) == 1

    @cached_property
    def cycles(self) -> periods.Cycles:
        return periods.cycles(self.matrix, self.blocks)

    @cached_property
    def converges(self) -> bool:
        """Whether every start tends to one law or cycle: there is one recurrent class, with the clock's period."""
        return self.blocks.n_classes == 1 and (
            self.matrix.diagonal()[self.blocks.recurrent].any() or self.cycles.period == self.period
        )

    @cached_property
    def long_run(self) -> LongRun:
        return LongRun(self.matrix, self.blocks)

    @cached_property
    def stationary(self) -> Floats:
        return self.long_run.limit(self.initial)

    def limit(self, start: Floats | None) -> Floats:
        """The long-run law from a start. It is `stationary`, unless there are several recurrent classes."""
        return self.stationary if start is None or self.blocks.n_classes == 1 else self.long_run.limit(start)

    def settled(self, start: Floats, step: int = 0) -> Floats:
        """The law that a fleet from `start` would have at this step if it had settled. With no clock, its `limit`."""
        if self.period == 1:
            return self.limit(start)
        masses = np.bincount(self.phase, start)
        if self.blocks.n_classes == 1:
            return self.period * np.roll(masses, step)[self.phase] * self.stationary
        law: Floats = np.zeros(self.n)
        for hour in np.flatnonzero(masses).tolist():  # each hour's units may end up in classes of their own
            limit = self.limit(np.where(self.phase == hour, start, 0) / masses[hour])
            law = law + np.where(self.phase == (hour + step) % self.period, self.period * masses[hour] * limit, 0)
        return law

    def steady_cycle(self, start: Floats) -> Floats:
        """The `settled` laws of one period, in rows."""
        return np.array([self.settled(start, step) for step in range(self.period)])

    def averages(self, reward: Floats) -> Floats:
        """The long-run average of a reward per state, from each start."""
        average = settled_average(self.matrix, reward) if self.n > 2000 else None
        return self.long_run.averages(reward) if average is None else np.full(self.n, average)

    @cached_property
    def forward(self) -> Sparse:
        return self.matrix.T.tocsr()

    @cached_property
    def mode(self) -> Mode:
        """The slowest mode: its modulus is the SLEM."""
        if not self.converges:
            return Mode(1 + 0j, 0.0)
        with one_blas_thread():
            if self.period > 1:
                found = cycle_mode(self.matrix, self.blocks, self.phase)
            else:
                found = slowest_mode(self.matrix, self.blocks, self.long_run if self.irreducible else None)
        return found._replace(error=min(found.error, max(found.value, 1 - found.value)))

    @property
    def uniformised(self) -> "Chain":
        """The chain in steps, which this one is already."""
        return self

    def exponent(self, eigenvalue: complex) -> complex:
        """z such that the mode with this eigenvalue of M evolves as exp(z t)."""
        return cmath.log(eigenvalue) if eigenvalue else complex(-math.inf)

    @property
    def slem(self) -> float:
        return self.mode.value

    @property
    def slem_error(self) -> float:
        return self.mode.error

    @cached_property
    def bound(self) -> float:
        """σ₂ ≥ SLEM, with TVₜ(s) ≤ σ₂ᵗ / (2√η(s)). It needs η > 0, and is 1 otherwise."""
        if not (self.irreducible and self.converges):
            return 1.0
        u = self.long_run.log_masses / 2
        return min(cycle_norm(scaled(self.matrix, u), u, self.phase), 1.0)

    def laws(self, start: Floats, every: float = 1) -> Iterator[Floats]:
        """The laws at t = 0, 1, 2, ..."""
        _check_every(every)
        return mixing.evolve(self.forward, start)

    def tv_curve(self, steps: int, start: Floats | None = None, every: float = 1) -> Floats:
        _check_every(every)
        if not isinstance(steps, int | np.integer) or steps < 0:
            raise ModelError(f"steps must be a whole number, 0 or more, not {steps!r}.")
        return decay.curve(self._motion(start), int(steps))

    def mixing_time(self, epsilon: float = 0.25, start: Floats | None = None, exact: bool = False) -> int | float:
        check_epsilon(epsilon)
        if self._lasting_distance(start) > epsilon:
            return math.inf
        steps = self.slowest(epsilon, start, math.inf if exact else mixing.PATIENCE).steps
        return math.inf if steps >= 2**mixing.MOST_DOUBLINGS_IF_PERIODIC and not self.converges else steps

    def mean_mixing_time(self, start: Floats | None = None, exact: bool = False) -> float:
        if self._lasting_distance(start) > SMALLEST_EPSILON:
            return math.inf
        found = self._decay(start, decay.NEGLIGIBLE)
        if found.is_finished and not found.is_exact:
            patience = math.inf if exact else mixing.PATIENCE / 3
            if decay.seconds_for_all(self.forward, found.times[-1]) <= patience:
                found = self._decays[None, True] = decay.of_all_starts(self._motion(None), decay.NEGLIGIBLE)
        return found.area() if found.is_exact and found.is_finished else mixing.AtLeastMean(found.area())

    def quick_time(self, epsilon: float = 0.25, start: Floats | None = None) -> int | float:
        """The mixing time where that is cheap, and otherwise a lower bound from the likely worst starts."""
        if self.n <= SMALL or not self.converges:
            return self.mixing_time(epsilon, start)
        return self._decay(start, epsilon).time(epsilon)

    def time_up_to(self, most: float, start: Floats | None) -> float:
        """A lower bound on the mixing time: one that is at hand, or from a start that is followed up to `most`."""
        if start is None or not self.converges or (start.tobytes(), False) in self._decays:
            return self.quick_time(start=start)
        if (None, False) in self._decays:
            return self.quick_time()
        deviations = self._motion(start).deviations(np.zeros(1, dtype=int))
        longest = min(most, decay.affordable_steps(self.forward))
        return int(np.count_nonzero(decay.follow(self.forward, deviations, 0.25, math.ceil(longest))[0] > 0.25))

    def quick_mean(self, start: Floats | None = None) -> float:
        """The mean mixing time, roughly, from the starts that `quick_time` tries."""
        if self._lasting_distance(start) > SMALLEST_EPSILON:
            return math.inf
        return self._decay(start, decay.ROUGH).area()

    def slowest(self, epsilon: float, start: Floats | None = None, patience: float = mixing.PATIENCE) -> mixing.Mixing:
        """The mixing time and the starts that take it. It is exact if that takes at most `patience` seconds."""
        key = epsilon, None if start is None else start.tobytes()
        if key not in self._times or (patience == math.inf and isinstance(self._times[key].steps, mixing.AtLeast)):
            motion, doublings = self._motion(start), 1000 if self.converges else mixing.MOST_DOUBLINGS_IF_PERIODIC
            self._times[key] = mixing.time_of(motion, epsilon, lambda: self._decay(start, epsilon), patience, doublings)
        return self._times[key]

    def worst_start(self) -> int:
        """The state that is slowest to mix. If some never do, one in the lightest class that the chain keeps apart."""
        if self.converges:
            return self._slowest_start()
        label = self.cycles.label
        masses = np.bincount(label[label >= 0], self.stationary[label >= 0])
        return int(np.where(label >= 0, masses[label], np.inf).argmin())

    def _slowest_start(self) -> int:
        return int(self.slowest(0.25).starts[0])

    def _motion(self, start: Floats | None) -> decay.Motion:
        return decay.Motion(self.forward, self.stationary if start is None else self.settled(start), start, self.phase)

    def _decay(self, start: Floats | None, until: float) -> decay.Decay:
        key = None if start is None else start.tobytes()
        for known in (self._decays.get((key, True)), self._decays.get((key, False))):
            if known is not None and known.until <= until:
                return known
        found = self._decays[key, False] = decay.quickly(self._motion(start), until)
        return found

    def _lasting_distance(self, start: Floats | None) -> float:
        """A lower bound on the distance that never goes away."""
        if self.converges:
            return 0.0
        if start is None:
            return 0.5 - 1e-12  # two starts stay disjoint for ever, so one of them is at least 1/2 away
        return periods.lasting_distance(self.forward, self.cycles, start - self.settled(start))
