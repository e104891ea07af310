"""How much work the planners spend, and where. Every schedule and size threshold of the search stands here."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Tuning:
    """The search's settings. Users set only `effort`, which multiplies the starts and the evaluations."""

    effort: float = 1.0

    # Up to this many states, true values are cheap: several starts race, and every stage is judged.
    small: int = 250
    # Stages that every start gets, before the best goes on alone.
    race: int = 2
    long_race: int = 5
    # (most states, random starts): tiny models are cheap, and full of local optima.
    random_starts: tuple[tuple[int, int], ...] = ((3, 20), (6, 8))

    # The stages of each criterion, as (parameter, evaluations).
    slem_powers: tuple[tuple[int, int], ...] = ((1, 80), (1, 80), (2, 100), (4, 100), (8, 100), (32, 100), (256, 60))
    large_slem_powers: tuple[tuple[int, int], ...] = ((1, 60), (2, 60), (4, 65))
    most_steps: int = 26_000
    bound_orders: tuple[int, ...] = (16, 64, 256, 1024, 8192, 65536)
    large_bound_orders: tuple[int, ...] = (32, 256, 1024, 4096)
    custom_stages: tuple[int, ...] = (60, 60, 200)
    exact_surrogate: tuple[tuple[int, int], ...] = (
        (16, 30),
        (64, 40),
        (256, 60),
        (1024, 80),
        (4096, 100),
        (32768, 100),
    )
    probed_surrogate: tuple[tuple[int, int], ...] = ((32, 40), (128, 50), (512, 70), (2048, 90), (8192, 90))
    rough_surrogate: tuple[tuple[int, int], ...] = ((32, 30), (128, 40), (512, 40), (2048, 30))

    def evaluations(self, usual: float) -> int:
        return max(1, round(usual * self.effort))
