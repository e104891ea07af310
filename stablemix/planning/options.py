"""What a planner can be asked. Each option is declared here once, with its check and its line of help."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, fields, replace
from typing import Annotated, Any, NamedTuple, get_type_hints

from stablemix.arrays import Floats
from stablemix.criteria import CRITERIA, DEFAULT_CRITERION, Criterion, CriterionFunction, Custom
from stablemix.criteria.continuous import InContinuousTime
from stablemix.evaluation import Law, analysed_law
from stablemix.mdp import MDP
from stablemix.parameters import choice, number, whole
from stablemix.planning.hourly import by_hour
from stablemix.planning.limit import Limit, checked_limits
from stablemix.tuning import Tuning

DEFAULT_DELTA = 0.1
DEFAULT_GAIN_LOSS = 0.02
RECOVERY_HELP = "the most that a unit may lose after a shock, or inf (default: 5 x budget x mixing time)"
RULES = "'state=30<=0.01' or 'state=a|b & action=wait>=0.2', or with a period 'hourly action=on<=0.6'"


class Option(NamedTuple):
    """`check(mdp, name, value)` returns the value as the planners hold it. `kind` names it in a line of usage."""

    kind: str
    help: str
    check: Callable[[MDP, str, Any], object]
    choices: tuple[str, ...] | None = None


def _number(kind: str, text: str, least: float = -math.inf, most: float = math.inf) -> Option:
    return Option(kind, text, lambda _, name, value: number(name, value, least, most))


def _whole(kind: str, text: str, least: int) -> Option:
    return Option(kind, text, lambda _, name, value: whole(name, value, least))


def _choice(text: str, *choices: str) -> Option:
    return Option("NAME", text, lambda _, name, value: choice(name, value, choices), choices)


def _law(mdp: MDP, name: str, given: Law) -> Floats:
    analysed_law(mdp, given, name)
    return mdp.law(given, name)


def _criterion(_: MDP, name: str, given: str | CriterionFunction) -> str | CriterionFunction:
    return given if callable(given) else choice(name, given, CRITERIA)


def _limits(mdp: MDP, _: str, given: Limit | Iterable[Limit]) -> tuple[Limit, ...]:
    return tuple(each for limit in checked_limits(mdp, given) for each in by_hour(mdp, limit))


def _cost(_: MDP, name: str, given: float) -> float:
    return math.inf if isinstance(given, float) and given == math.inf else number(name, given, 0)


def _time(mdp: MDP, name: str, given: float) -> float:
    return whole(name, given, 1) if mdp.unit is None else number(name, given, 1e-300)


def _flag(_: MDP, __: str, given: object) -> bool:
    return bool(given)


def _solver(_: MDP, name: str, given: str) -> str:
    return choice(name, str(given).upper(), ("CLARABEL", "SCS", "ECOS"))


@dataclass(frozen=True, eq=False)
class Goal:
    """What "fast" means."""

    criterion: Annotated[str | CriterionFunction, Option("NAME", "what to improve", _criterion, (*CRITERIA,))] = (
        DEFAULT_CRITERION
    )
    start: Annotated[Floats | None, Option("STATE", "the shock to recover from (default: the worst)", _law)] = None
    epsilon: Annotated[float, _number("TV", "the total variation that counts as recovered", 1e-10, 0.999)] = 0.25

    def on(self, mdp: MDP) -> Criterion:
        start = None if self.start is None else self.start[mdp.analysed]
        if callable(self.criterion):
            return Custom(self.epsilon, start, self.criterion)
        if self.criterion not in CRITERIA:
            return Custom(self.epsilon, start)
        criterion = CRITERIA[self.criterion](self.epsilon, start)
        return criterion if mdp.rate is None else InContinuousTime.of(criterion, mdp.rate)


@dataclass(frozen=True, eq=False)
class Budget:
    """What speed may cost."""

    max_gain_loss: Annotated[float | None, _number("SHARE", "the share of the gain to give up, such as 2%", 0)] = None
    min_gain: Annotated[float | None, _number("GAIN", "the least gain to keep")] = None
    max_recovery_cost: Annotated[float | None, Option("COST", RECOVERY_HELP, _cost)] = None

    def least_gain(self, optimal_gain: float) -> float | None:
        """The stricter of the two limits on the gain, if there is one."""
        by_share = None if self.max_gain_loss is None else optimal_gain - self.max_gain_loss * abs(optimal_gain)
        return max((gain for gain in (by_share, self.min_gain) if gain is not None), default=None)


@dataclass(frozen=True, eq=False)
class Speed:
    """A speed to reach, with as much gain as possible."""

    max_slem: Annotated[float | None, _number("SLEM", "earn the most while mixing at least this fast", 0, 1)] = None
    max_mixing_time: Annotated[float | None, Option("TIME", "earn the most while mixing this soon", _time)] = None

    @property
    def ceilings(self) -> dict[str, float]:
        return {name: value for name, value in vars(self).items() if value is not None}


@dataclass(frozen=True, eq=False)
class SteadyState:
    """What must hold in the long run."""

    target: Annotated[Floats | None, Option("STATE=P", "the steady state: 'uniform', or repeat this", _law)] = None
    limits: Annotated[tuple[Limit, ...], Option("RULE", f"a share of time, such as {RULES}; repeatable", _limits)] = ()

    @property
    def is_free(self) -> bool:
        return self.target is None and not self.limits


@dataclass(frozen=True, eq=False)
class Poster:
    """The poster's program. `delta` is None for the other planners."""

    delta: Annotated[float | None, _number("RADIUS", f"of the occupancy's ball (default: {DEFAULT_DELTA})", 0)] = None
    weight: Annotated[float | None, _number("WEIGHT", "of the SLEM against the gain (default: |g*|)", 0)] = None
    form: Annotated[str, _choice("of the convex program; the poster's own is lifted", "state", "lifted")] = "state"
    norm: Annotated[str, _choice("in the convex program", "spectral", "frobenius")] = "spectral"
    refine: Annotated[bool, Option("FLAG", "return the convex program's policy as it is", _flag)] = True
    solver: Annotated[str | None, Option("SOLVER", "solve that with cvxpy's CLARABEL, SCS or ECOS", _solver)] = None


@dataclass(frozen=True, eq=False)
class Work:
    """How hard to search."""

    effort: Annotated[float, _number("FACTOR", "multiplies the starts and the length of each descent", 0.01, 100)] = 1.0
    time_limit: Annotated[float | None, _number("SECONDS", "then return the best policy so far", 0)] = None
    seed: Annotated[int | None, _whole("N", "varies the starts; plans are repeatable without one", 0)] = None

    @property
    def tuning(self) -> Tuning:
        return Tuning(self.effort)


@dataclass(frozen=True, eq=False)
class Request:
    """A planner's checked options, in records. Each can also be read by its own name, as in `request.delta`."""

    goal: Goal = Goal()
    budget: Budget = Budget()
    speed: Speed = Speed()
    steady: SteadyState = SteadyState()
    poster: Poster = Poster()
    work: Work = Work()

    def given(self, mdp: MDP, **options: object) -> "Request":
        """A copy with these options checked against the model. None leaves an option as it is."""
        records = vars(self).copy()
        for name, value in options.items():
            if value is not None:
                part = RECORD_OF[name]
                records[part] = replace(records[part], **{name: OPTIONS[name].check(mdp, name, value)})
        return Request(**records)

    def __iter__(self) -> Iterator[tuple[str, Any]]:
        return ((name, getattr(self, name)) for name in OPTIONS)

    def __getattr__(self, name: str) -> Any:
        if name not in OPTIONS:
            raise AttributeError(f"No planner has an option {name!r}.")
        return getattr(getattr(self, RECORD_OF[name]), name)


RECORDS = get_type_hints(Request)
RECORD_OF = {each.name: part for part, record in RECORDS.items() for each in fields(record)}
OPTIONS: dict[str, Option] = {
    name: hint.__metadata__[0]
    for record in RECORDS.values()
    for name, hint in get_type_hints(record, include_extras=True).items()
}
