"""How much work the planners spend, and where. Every schedule and size threshold of the search stands here.

Work tapers off gradually with the number of states n, so that results do not jump at any size.
"""

import math
from dataclasses import dataclass
from typing import TypeAlias

Schedule: TypeAlias = tuple[tuple[int, int], ...]  # each stage's parameter, and its evaluations on a small model


@dataclass(frozen=True)
class Tuning:
    """The search's settings. Users set only `effort`, which multiplies the starts and the evaluations."""

    effort: float = 1.0

    # Multiples of the first power. Optima lie where eigenvalues meet, which only a high power resolves.
    slem_stages: Schedule = ((1, 130), (2, 130), (4, 100), (8, 100), (32, 100), (256, 60))
    # Orders of the p-norm over starts. The mean is nearly smooth, so stages are short. Each renews the watched starts.
    mean_stages: Schedule = ((8, 20), (25, 20), (25, 15), (80, 25))
    # The same under max_mixing_time. The short stages bring in the starts that an exact check finds too slow.
    ceiling_stages: Schedule = ((30, 60), (100, 40), (300, 20), (300, 10), (300, 10))
    # For the mixing time, (the share of it to aim at, the order). Each is kept up until it fails.
    time_aims: tuple[tuple[float, int], ...] = ((0.8, 20), (0.95, 60), (0.99, 200))
    # Orders of the Schatten norm. Where it is exact, the last is within 1e-4 of σ₂. From probes, each costs √p steps.
    exact_bound: Schedule = ((16, 80), (64, 80), (256, 80), (1024, 80), (8192, 80), (65536, 80))
    probed_bound: Schedule = ((32, 80), (256, 80), (1024, 80), (4096, 80))
    exact_surrogate: Schedule = ((16, 30), (64, 40), (256, 60), (1024, 80), (4096, 100), (32768, 100))
    probed_surrogate: Schedule = ((32, 40), (128, 50), (512, 70), (2048, 90), (8192, 90))
    # A user's function is its own approximation. The first stage races the starts.
    custom_stages: tuple[int, ...] = (60, 60, 200)

    patience: int = 2  # stages running that gain next to nothing, after which the rest are left out
    brisk: float = 0.06  # a last stage that gains this share of the criterion is far from done, and is repeated
    shortened: int = 4  # the factor by which a horizon must shrink for the SLEM's stages to begin again
    thrift_stages: int = 2  # that a smaller budget gets, since it starts from a finished policy
    polish: int = 15  # evaluations that readjust a policy after a small change to it or to its limits
    frames: int = 24  # times at which a decay is looked at: half as many cost 0.4% of the mean mixing time
    tidy_trials: int = 16  # groups of deviations that are tried without
    rounding_trials: int = 300  # tables that `rounded` tries
    # Up to this many states true values take milliseconds, so every simple rule is judged.
    small: int = 250
    crowded: int = 20_000  # states, past which a random-like chain's rate is judged only at the end of a descent
    slow: int = 300  # steps: on a large model the tilted rule is worth its solves only if the softmax takes longer
    # (most states, random starts): tiny models are cheap, and full of local optima.
    random_starts: tuple[tuple[int, int], ...] = ((3, 20), (6, 8))

    def evaluations(self, usual: float, n: int = 1) -> int:
        """Fewer past 128 states, where the descent is smoother: 0.4 times as many for each factor of 10, down to 6."""
        return max(1, round(self.effort * max(usual * min(1, (128 / n) ** 0.4), min(usual, 6))))

    def starts(self, n: int) -> int:
        """Three up to 44 states, and one from 74: beyond that, more starts gain under 0.5% for half again the time."""
        return max(1, round(self.effort * min(3, max(1, 110 / n))))

    def rough_stages(self, n: int) -> int:
        """Of a surrogate that is only a start for refinement: all six up to 50 states, falling to three by 100."""
        return max(3, int(self.effort * 300 / n))

    def highest_power(self, n: int, first: int, squared: bool) -> float:
        """For the SLEM. Squaring makes any power cheap. Stepping costs the power itself, times the model's size."""
        return math.inf if squared else max(4 * first, self.effort * 2048 * (200 / n) ** 2)

    def watched(self, n: int, frames: int) -> int:
        """Starts whose distances take about a millisecond. A third as many cost up to 6% of the mean mixing time."""
        return max(8, int(self.effort * 3e5 / (n * frames)))

    def probes(self, n: int) -> int:
        """They cost no more than one while they fit the cache, and a large model has less room to hide from them."""
        return 16 if n <= 1000 else 8 if n <= 4000 else 4

    def negligible(self, n: int) -> float:
        """The share of the criterion's scale that may be given back, for a tidier policy or to save gain."""
        return 1e-3 * min(max(1, n / 100), 4)

    def thrift(self, n: int) -> float:
        """The least share of the gain given up that is worth a search to win back."""
        return min(max(0.1, n / 2500), 0.5)
