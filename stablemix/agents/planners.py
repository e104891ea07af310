"""The agents that plan on a known model when they are built."""

from collections.abc import Iterable

from stablemix.agents.base import Agent
from stablemix.criteria import DEFAULT_CRITERION, POSTER_CRITERION, CriterionFunction
from stablemix.envs import model_to_plan
from stablemix.evaluation import Law, Model
from stablemix.planning import Limit
from stablemix.planning.fast_mixing import plan_fast_mixing
from stablemix.planning.stable_lp import plan_stable_lp


class StableLPAgent(Agent):
    """Maximises gain − weight · SLEM while the occupancy stays within `delta` of the optimum's.

    It finds π*, solves the poster's convex surrogate for π†, and descends from there on the true objective.
    The best stage is returned, so the plan is never worse than π*.

    Args:
        model: An `MDP`, or an environment with a known model.
        delta: The radius of the ball ‖x − x*‖₂ ≤ δ.
        weight: By default |g*|, with `max_gain_loss` 0.05. Given a weight, there is no default cap.
        max_gain_loss: The most gain to give up, as a share of |g*|.
        max_recovery_cost: As for `FastMixingAgent`. Given a weight, there is no default limit.
        form: "state", or "lifted" for the poster's program over state-action pairs.
        norm: "spectral", or its upper bound "frobenius".
        refine: If false, return π† itself, better or worse than π*.
        criterion: "slem", or "bound" to refine gain − weight · σ₂.
        solver: "CLARABEL", "SCS" or "ECOS", to solve the surrogate with cvxpy on a small model.
        end_reward: Added to the reward of each step that ends an episode, for a task such as CliffWalking.
        effort: Multiplies the starts and the length of each descent.
        time_limit: Seconds after which the best policy so far is returned.
        seed: Varies the optimiser's starts, and seeds `predict`. Plans are repeatable without one.

    Attributes:
        plan: The `Plan` that was found. Print it for a summary.

    Raises:
        ModelError: An option is not valid, or no single steady state makes sense in the model.
        PlanningError: `solver` cannot solve a program of this kind or size.

    Examples:
        >>> import gymnasium
        >>> plan = StableLPAgent(gymnasium.make("stablemix/MachineReplacement-v0"), delta=0.1).plan
        >>> list(plan.stages), plan.slem < plan.optimum.slem
        (['optimal', 'surrogate', 'refined'], True)

    References:
        Corso, Mussi and Metelli, Trading-off Reward Maximization and Stability in Sequential Decision Making (2025).
    """

    def __init__(
        self,
        model: Model,
        delta: float,
        *,
        weight: float | None = None,
        max_gain_loss: float | None = None,
        max_recovery_cost: float | None = None,
        form: str = "state",
        norm: str = "spectral",
        refine: bool = True,
        criterion: str = POSTER_CRITERION,
        solver: str | None = None,
        end_reward: float | None = None,
        effort: float = 1.0,
        time_limit: float | None = None,
        seed: int | None = None,
    ) -> None:
        plan = plan_stable_lp(
            model_to_plan(model, end_reward),
            delta=delta,
            weight=weight,
            max_gain_loss=max_gain_loss,
            max_recovery_cost=max_recovery_cost,
            form=form,
            norm=norm,
            refine=refine,
            criterion=criterion,
            solver=solver,
            effort=effort,
            time_limit=time_limit,
            seed=seed,
        )
        super().__init__(plan, model, seed)


class FastMixingAgent(Agent):
    """Mixes as fast as a reward budget allows, or earns the most at a given speed of mixing.

    The plan is never slower than π* or a simple rule within the same limits.

    Args:
        model: An `MDP`, or an environment with a known model.
        max_gain_loss: The budget as a share of |g*|. It is 0.02 if no other budget, speed or target is given.
        min_gain: The budget as a least gain.
        max_recovery_cost: The most that a unit may lose against π* after a shock, beyond the steady loss, in the
            reward's units. By default 5 × the budget × the plan's mixing time. `math.inf` lifts it.
        max_slem: Earn the most with the SLEM (or the bound, if that is the criterion) at most this.
        max_mixing_time: Earn the most while mixing within this many steps.
        target: The stationary law to hold, as S probabilities or {state: probability}.
        limits: `Limit`s on long-run averages.
        criterion: "mean_mixing_time", "mixing_time", "slem" or "bound". Or a function of the dense chain and its
            stationary law that returns (value, d_chain, d_law), where lower is better.
        start: For the two times, the shock to recover from: a state or a law. By default, the worst state.
        epsilon: The total variation that counts as recovered, in a mixing time.
        end_reward: Added to the reward of each step that ends an episode, for a task such as CliffWalking.
        effort: Multiplies the starts and the length of each descent.
        time_limit: Seconds after which the best policy so far is returned.
        seed: Varies the optimiser's starts, and seeds `predict`. Plans are repeatable without one.

    Attributes:
        plan: The `Plan` that was found. Print it for a summary.

    Raises:
        ModelError: An option is not valid, or no single steady state makes sense in the model.
        PlanningError: The request cannot be met. Its `best` is the nearest plan.

    Examples:
        >>> import gymnasium
        >>> plan = FastMixingAgent(gymnasium.make("stablemix/Thermostat-v0"), max_gain_loss=0.02).plan
        >>> plan.optimum.mixing_time(), plan.mixing_time() < 25, plan.gain_loss <= plan.budget
        (123, True, True)
    """

    def __init__(
        self,
        model: Model,
        *,
        max_gain_loss: float | None = None,
        min_gain: float | None = None,
        max_recovery_cost: float | None = None,
        max_slem: float | None = None,
        max_mixing_time: int | None = None,
        target: Law = None,
        limits: Limit | Iterable[Limit] = (),
        criterion: str | CriterionFunction = DEFAULT_CRITERION,
        start: Law = None,
        epsilon: float = 0.25,
        end_reward: float | None = None,
        effort: float = 1.0,
        time_limit: float | None = None,
        seed: int | None = None,
    ) -> None:
        plan = plan_fast_mixing(
            model_to_plan(model, end_reward),
            max_gain_loss=max_gain_loss,
            max_recovery_cost=max_recovery_cost,
            min_gain=min_gain,
            max_slem=max_slem,
            max_mixing_time=max_mixing_time,
            target=target,
            limits=limits,
            criterion=criterion,
            start=start,
            epsilon=epsilon,
            effort=effort,
            time_limit=time_limit,
            seed=seed,
        )
        super().__init__(plan, model, seed)
