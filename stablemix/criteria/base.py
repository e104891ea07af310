"""What a criterion is: a true value, and a sequence of ever sharper smooth approximations to it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple, TypeAlias

from stablemix.arrays import Floats, Sparse, with_data
from stablemix.criteria.powers import Layout
from stablemix.evaluation import Evaluation
from stablemix.formatting import format_slem
from stablemix.tuning import Tuning


class Iterate(NamedTuple):
    """A chain M, as its entries on the pattern that all policies share, and its stationary law η."""

    layout: Layout
    entries: Floats
    law: Floats

    @property
    def matrix(self) -> Sparse:
        return with_data(self.layout.graph, self.entries)


class Gradient(NamedTuple):
    """∂f/∂M on the pattern, and ∂f/∂η if f uses η. The optimiser accounts for how η moves with M."""

    entries: Floats
    law: Floats | None = None


Differentiable: TypeAlias = tuple[float, Callable[[], Gradient]]  # a value now, and its gradient on demand
Approximation: TypeAlias = Callable[[Iterate], Differentiable]


class Stage(NamedTuple):
    """An approximation, the evaluations to spend on it, and the size of a large change in it.

    `overshoot` says how far a chain is above the ceiling in the approximation's units, if those are not the
    criterion's own.
    """

    approximation: Approximation
    evaluations: int
    unit: float
    overshoot: Callable[[Iterate], float] | None = None


class Progress(NamedTuple):
    """Where a descent stands.

    Attributes:
        chain: The present chain.
        evaluate: Gives its exact `Evaluation`, which can be costly.
        ceiling: The most that the criterion may be, if it is a constraint and not the objective.
        sharp: Whether to skip the smoothest approximations, which draw every start into one basin.
        tuning: How much work to spend.
    """

    chain: Iterate
    evaluate: Callable[[], Evaluation]
    ceiling: float | None
    sharp: bool
    tuning: Tuning


@dataclass(frozen=True, eq=False)
class Criterion(ABC):
    """A number to lower. `epsilon` and `start`, a law on the analysed states, matter to those that are `timed`."""

    epsilon: float = 0.25
    start: Floats | None = None

    name: ClassVar[str]
    label: ClassVar[str]  # for tables and axes
    ceiling_option: ClassVar[str | None] = None  # the option that limits it
    timed: ClassVar[bool] = False  # it counts steps from a start, so it cannot be weighed against the gain
    whole: ClassVar[bool] = False  # it takes whole values only

    @abstractmethod
    def value(self, result: Evaluation) -> float:
        """The true value."""

    @abstractmethod
    def stages(self, progress: Callable[[], Progress]) -> Iterator[Stage]:
        """The approximations to descend on, in turn. `progress()` tells where the last one led."""

    def error(self, result: Evaluation) -> float:
        """How far `value` can be from the truth."""
        return 0.0

    def estimate(self, result: Evaluation) -> float:
        """The value by which the search ranks policies: a quick lower bound, where the true one is costly."""
        return self.value(result)

    def upper_bound(self, result: Evaluation) -> float:
        """A value that is not too low. Only this can show that a ceiling is met."""
        return self.value(result) + self.error(result)

    def rivalling(self, rules: Sequence[Evaluation]) -> "Criterion":
        """The criterion, told which simple rules a plan is to beat in other ways than by its value."""
        return self

    def shortfall(self, result: Evaluation) -> float:
        """How far a policy is behind those rules."""
        return 0.0

    def scale(self, value: float) -> float:
        """What an improvement is a share of. For a rate, that is its gap."""
        return 1 - value

    def obstacle(self, result: Evaluation) -> str | None:
        """Why no policy has a lower value, if that is known."""
        return None

    def format(self, result: Evaluation) -> str:
        return format_slem(self.value(result), self.error(result))
