"""A chain in continuous time, with the generator rate · (M − I). All its times are in the model's unit."""

import math
from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy.sparse as sp
from scipy.sparse.linalg import ArpackError, eigs

from stablemix.arrays import Floats, Ints, Sparse
from stablemix.chains import decay, mixing, uniformisation
from stablemix.chains.arnoldi import Vectors, random_vector
from stablemix.chains.chain import SMALLEST_EPSILON, Chain, check_epsilon
from stablemix.chains.linear import Pattern
from stablemix.chains.radius import Deflated
from stablemix.chains.sizes import SMALL
from stablemix.chains.spectrum import Mode, eigenvalues, scaled, spectral_norm
from stablemix.chains.uniformisation import Crossing, Propagator, SmoothDecay
from stablemix.errors import ModelError
from stablemix.parameters import number, whole

USUAL_LEVELS = (0.25, 0.01, decay.NEGLIGIBLE)  # one walk serves the mixing times that planning asks for, and the mean
DENSE_SPECTRUM = 1200  # states, up to which all eigenvalues take a second or two
NEAREST_MODES = 16
SAME_MODE = 1e-9  # eigenvalues of M that are this close are one
NEVER = 2.0**mixing.MOST_DOUBLINGS_IF_PERIODIC  # steps
LONGEST_CURVE = 1000  # rough seconds


def chain_of(matrix: Sparse, initial: Floats | None, phase: Ints, rate: float | None) -> Chain:
    """The chain of a model with these hours and this rate of steps."""
    return Chain(matrix, initial, phase) if rate is None else ContinuousChain(matrix, initial, rate)


class ContinuousChain(Chain):
    """Steps of M come at random, `rate` of them in a unit of time. `mode` is still an eigenvalue of M."""

    def __init__(self, matrix: Sparse, initial: Floats | None, rate: float) -> None:
        super().__init__(matrix, initial)
        self.rate, self._stepped = rate, Chain(matrix, initial)
        self._smooth: dict[tuple[bytes | None, tuple[float, ...]], SmoothDecay] = {}
        self._of_all: SmoothDecay | None = None
        self._last: dict[float, Crossing] = {}

    @property
    def uniformised(self) -> Chain:
        """M itself, in steps. It shares the long-run values."""
        vars(self._stepped).update(blocks=self.blocks, long_run=self.long_run)
        return self._stepped

    @cached_property
    def mode(self) -> Mode:
        """The slowest mode is that with the largest real part, which is often the one of largest modulus too."""
        widest = self.uniformised.mode
        if not self.converges or widest.value - widest.eigenvalue.real <= SAME_MODE:
            return widest
        values, is_complete = self._rivals(abs(widest.eigenvalue - 1))
        best = complex(max([widest.eigenvalue, *values], key=lambda value: value.real))
        error = widest.error if is_complete else widest.error + widest.value - best.real
        return widest._replace(error=error) if best.real <= widest.eigenvalue.real + SAME_MODE else Mode(best, error)

    def _rivals(self, reach: float) -> tuple[Vectors, bool]:
        """Eigenvalues other than 1, and whether they include all within `reach` of it.

        One with a larger real part than the widest, and no larger modulus, is nearer to 1 than that.
        """
        if self.n <= DENSE_SPECTRUM:
            values, is_complete = eigenvalues(self.matrix), True
        elif Pattern(self.matrix).iterative:
            return np.zeros(0), False
        else:
            matrix = scaled(self.matrix, self.long_run.log_masses / 2) if self.irreducible else self.matrix
            try:
                values = eigs(matrix.tocsc(), NEAREST_MODES, sigma=1 + 1e-9, v0=random_vector(self.n), maxiter=50)[0]
            except (ArpackError, RuntimeError):
                return np.zeros(0), False
            is_complete = bool(np.abs(values - 1).max() >= reach)
        return np.delete(values, np.abs(values - 1).argmin()), is_complete

    def exponent(self, eigenvalue: complex) -> complex:
        return self.rate * (eigenvalue - 1)

    @property
    def slem(self) -> float:
        return 0.0 if self.n == 1 else math.exp(min(self.exponent(self.mode.eigenvalue).real, 0))

    @property
    def slem_error(self) -> float:
        highest = math.exp(min(self.exponent(self.mode.eigenvalue + self.mode.error).real, 0))
        return 0.0 if self.n == 1 else highest - self.slem

    @cached_property
    def bound(self) -> float:
        """The SLEM of the reversible generator (Q + Q*) / 2, where Q* is Q with time reversed. It needs η > 0."""
        if self.n == 1:
            return 0.0
        if not self.irreducible:
            return 1.0
        balanced, root = scaled(self.matrix, self.long_run.log_masses / 2), np.sqrt(self.stationary)
        norm = spectral_norm(Deflated(sp.csr_array((balanced + balanced.T) / 2), root, root))
        return math.exp(min(self.exponent(norm).real, 0))

    def laws(self, start: Floats, every: float = 1) -> Iterator[Floats]:
        propagator, law, steps = Propagator(self.forward), start[:, None], self._steps(every)
        while True:
            yield law[:, 0]
            law = propagator(law, steps)

    def tv_curve(self, steps: int, start: Floats | None = None, every: float = 1) -> Floats:
        propagator, count = Propagator(self.forward), whole("steps", steps, 0)
        if start is None and propagator.seconds_for_all(count * self._steps(every)) > LONGEST_CURVE:
            raise ModelError(f"The worst of {self.n:,} starts would take too long to follow so far. Pass start=.")
        return uniformisation.curve(propagator, self._motion(start), count, self._steps(every))

    def _steps(self, every: float) -> float:
        return self.rate * number("every", every, 1e-300)

    def mixing_time(self, epsilon: float = 0.25, start: Floats | None = None, exact: bool = False) -> float:
        check_epsilon(epsilon)
        if self._lasting_distance(start) > epsilon:
            return math.inf
        (time, _, is_reached), is_exact = self._crossing(epsilon, start, math.inf if exact else mixing.PATIENCE)
        if not self.converges and time >= NEVER / 2:
            return math.inf
        return time / self.rate if is_exact and is_reached else mixing.AtLeastMean(time / self.rate)

    def mean_mixing_time(self, start: Floats | None = None, exact: bool = False) -> float:
        if self._lasting_distance(start) > SMALLEST_EPSILON:
            return math.inf
        found = self._likely(decay.NEGLIGIBLE, start)
        if found.is_finished and not found.is_exact:
            propagator, patience = Propagator(self.forward), math.inf if exact else mixing.PATIENCE / 3
            if self._of_all is None and propagator.seconds_for_all(found.times[-1]) <= patience:
                self._of_all = uniformisation.of_all_starts(propagator, self._motion(None), decay.NEGLIGIBLE)
            found = self._of_all or found
        area = found.area() / self.rate
        return area if found.is_exact and found.is_finished else mixing.AtLeastMean(area)

    def quick_time(self, epsilon: float = 0.25, start: Floats | None = None) -> float:
        if not self.converges:
            return self.mixing_time(epsilon, start)
        return self._likely(epsilon, start).crossings[epsilon].time / self.rate

    def time_up_to(self, most: float, start: Floats | None) -> float:
        return self.quick_time(start=start)

    def quick_mean(self, start: Floats | None = None) -> float:
        if self._lasting_distance(start) > SMALLEST_EPSILON:
            return math.inf
        return self._likely(decay.NEGLIGIBLE, start).area() / self.rate

    def _slowest_start(self) -> int:
        return self._crossing(0.25, None, mixing.PATIENCE)[0].start

    def _likely(self, epsilon: float, start: Floats | None) -> SmoothDecay:
        """From the given law, from every start of a small chain, or else from the likely worst."""
        levels = USUAL_LEVELS if epsilon in USUAL_LEVELS and self.converges else (epsilon,)
        key = None if start is None else start.tobytes(), levels
        if key not in self._smooth:
            propagator, motion = Propagator(self.forward), self._motion(start)
            if start is None and self.n > SMALL:
                states = decay.likely_starts(motion, min(levels))
            else:
                states = np.arange(self.n if start is None else 1)
            longest = 1e300 if self.converges else NEVER
            longest = longest if propagator.can_square else propagator.longest_walk
            self._smooth[key] = uniformisation.of_states(propagator, motion, states, levels, longest)
        return self._smooth[key]

    def _crossing(self, epsilon: float, start: Floats | None, patience: float) -> tuple[Crossing, bool]:
        """When the last start is within epsilon, and whether all were tried, as they are if `patience` allows."""
        found, propagator = self._likely(epsilon, start), Propagator(self.forward)
        likely = found.crossings[epsilon]
        if found.is_exact or not likely.is_reached:
            return likely, found.is_exact
        if epsilon not in self._last and propagator.seconds_for_all(likely.time) / 4 <= patience:
            self._last[epsilon] = uniformisation.last_crossing(propagator, self._motion(None), epsilon, likely)
        return self._last.get(epsilon, likely), epsilon in self._last
