"""How much work the planners spend, and where. Every schedule and size threshold of the search stands here."""

from dataclasses import dataclass
from typing import Any, TypeAlias

Schedule: TypeAlias = tuple[tuple[int, int], ...]  # each stage's parameter and evaluations


@dataclass(frozen=True)
class Tuning:
    """The search's settings. Users set only `effort`, which multiplies the starts and the evaluations."""

    effort: float = 1.0

    small: int = 250
    race: int = 2
    long_race: int = 5
    random_starts: tuple[tuple[int, int], ...] = ((3, 20), (6, 8))
    slem_stages: Schedule = ((1, 80), (1, 80), (2, 100), (4, 100), (8, 100), (32, 100), (256, 60))
    mean_stages: Schedule = ((8, 20), (8, 15), (25, 20), (25, 15), (80, 25))
    ceiling_stages: Schedule = ((30, 60), (100, 40), (300, 20), (300, 10), (300, 10))
    time_aims: tuple[tuple[float, int], ...] = ((0.8, 20), (0.95, 60), (0.99, 200))
    frames: int = 24
    pure: int = 1
    watched_work: float = 3e5
    power_work: float = 3e7
    bound_orders: tuple[int, ...] = (16, 64, 256, 1024, 8192, 65536)
    large_bound_orders: tuple[int, ...] = (32, 256, 1024, 4096)
    custom_stages: tuple[int, ...] = (60, 60, 200)
    exact_surrogate: Schedule = ((16, 30), (64, 40), (256, 60), (1024, 80), (4096, 100), (32768, 100))
    probed_surrogate: Schedule = ((32, 40), (128, 50), (512, 70), (2048, 90), (8192, 90))
    rough_surrogate: Schedule = ((32, 30), (128, 40), (512, 40), (2048, 30))
    tidy_trials: int = 30
    rounding_trials: int = 300
    polish: int = 15
    slow: int = 300
    taper: float = 0.2
    precondition: float = 0.0
    starts: int = 3

    def evaluations(self, usual: float, n: int = 0) -> int:
        return max(1, round(usual * self.effort * min(1, (128 / max(n, 1)) ** self.taper)))

    def most_stages(self, n: int) -> int:
        return 30 if n <= self.small else 8

    def watched(self, n: int, count: int) -> int:
        return max(8, int(self.effort * self.watched_work / (n * count)))

    def probes(self, n: int) -> int:
        return 16 if n <= 1000 else 8 if n <= 4000 else 4

    def longest_power(self, layout: Any) -> float:
        return self.effort * self.power_work / layout.graph.nnz
