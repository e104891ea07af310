"""Roll a policy out, and set its measured mixing beside the model's prediction."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import nullcontext
from functools import partial
from itertools import cycle
from typing import Any

import gymnasium as gym
import numpy as np
import scipy.sparse as sp

from stablemix.arrays import Floats, Ints
from stablemix.chains.decay import Motion
from stablemix.envs.copies import private_copy
from stablemix.envs.grid import GridModel, SetState
from stablemix.envs.model import EnvModel
from stablemix.envs.reading import has_readable_model, stated_model
from stablemix.envs.spaces import FiniteSpace, Spaces
from stablemix.envs.stepping import FiniteSimulator
from stablemix.envs.tabular import TabularEnv
from stablemix.envs.verification import check_agreement
from stablemix.envs.wrappers import Effect, behaves_as, effect_of, layers, model_layer, single_envs
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation, Model, analysed_law, evaluate, policy_of_agent
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import whole
from stablemix.planning import Schedule
from stablemix.progress import progress_bar
from stablemix.rollouts.histograms import cohort_histograms, counted, stepped_paths, vector_histograms
from stablemix.rollouts.long_run import Act, Experiment, measure_against_long_run, on_box, on_finite_spaces, on_grid
from stablemix.rollouts.result import Measurement, Start
from stablemix.rollouts.sb3 import SB3Model, finite_layer, isolated_torch, sample_actions
from stablemix.rollouts.statistics import measure_decay, noise_floor, tv_distance
from stablemix.rollouts.tail import Tail, measure_tail

MOST_ROLLOUTS = 10**12
MOST_VECTOR_ROLLOUTS = 10**7
MOST_SINGLE_STEPS = 10**9
MOST_STEPS = 10**6
FEWEST_DEFAULT_STEPS = 10
STEPS_WITHOUT_MIXING = 100
MOST_DEFAULT_STEPS = {"step": 1000, "vector": 10_000, "cohort": 10_000}


def measure_mixing(
    env: Model,
    agent: object,
    *,
    rollouts: int = 10_000,
    steps: int | None = None,
    start: object = None,
    seed: int | np.random.Generator | None = None,
    cohort: bool = False,
    parts: int | None = None,
    set_state: SetState | None = None,
) -> Measurement:
    """Measure how fast rollouts of a policy forget their start. Actions are always sampled.

    Where the environment states its model, distances are to that model's steady state. Where it does not, they are
    to the time average of long runs, and a grid or an estimate that the agent was planned on adds its prediction.
    If the model, or the one that the agent was planned on, has a `period`, they are to the steady cycle.

    Args:
        env: An environment or an `MDP`. Rollouts run on a copy, with no time limit, and restart when an episode ends.
        agent: An agent, a plan, a policy table, or a Stable-Baselines3 model. Or a `Schedule`, from its own start by
            default, where the environment states its model.
        rollouts: How many, up to 10¹². Beyond 10⁷, our own environments switch to cohort mode.
        steps: Their length. By default, a little longer than it takes to reach the noise floor.
        start: A state's label or a law, or in a continuous environment one or several observations. By default, the
            state that is slowest to mix, or with no model at all the environment's own start.
        seed: Makes the result repeatable.
        cohort: Draw only the counts in each state, from the model. The cost then does not grow with `rollouts`,
            but the environment's `step` is not run, and so not checked.
        parts: For a continuous environment, the most stretches that each axis is cut into to count the rollouts.
        set_state: For a continuous environment, as in `discretize`. By default, what the agent's grid was made with.

    Returns:
        A `Measurement`. It is a `LongRunMeasurement` if the environment states no model, and a `GridMeasurement` if
        the agent was planned on its grid.

    Raises:
        ModelError: If the policy does not fit, the environment cannot be copied, or the work is beyond the limits.
            Also for a model in continuous time, or one with a period in an environment that states no model.

    Examples:
        >>> switch = MDP([[0.9, 0.1], [0.1, 0.9]])
        >>> result = measure_mixing(switch, [0, 0], rollouts=10**9, seed=0)
        >>> result.mixing_time, round(result.rate, 1), result.follows_model
        (4, 0.8, True)
    """
    rollouts = whole("rollouts", rollouts, 2, MOST_ROLLOUTS)
    steps = None if steps is None else whole("steps", steps, 1, MOST_STEPS)
    parts, rng = None if parts is None else whole("parts", parts, 2, 1000), np.random.default_rng(seed)
    single = None if isinstance(env, MDP) else single_envs(env)[0]
    if single is not None and isinstance(agent, SB3Model) and FiniteSpace.of(single.action_space):
        finite = finite_layer(single)
        if finite is not single:  # only a wrapper, such as FlattenObservation, makes the observations look continuous
            agent, env, single = policy_of_agent(agent, env), finite, finite
    continuous = single is not None and isinstance(single.observation_space, gym.spaces.Box)
    planned_on = getattr(getattr(agent, "plan", agent), "mdp", None)
    for model in (env, planned_on):
        if isinstance(model, MDP):
            model.require_steps("measure_mixing", "A plan's tv_curve and response give the exact course over time.")
    if isinstance(env, GridModel):
        single, continuous, planned_on = env.env, env.env is not None, env
    grid = planned_on if continuous and isinstance(planned_on, GridModel) else None
    first: Sequence[Floats] = ()
    if isinstance(agent, Schedule):
        if single is not None and not cohort and (continuous or not has_readable_model(single)):
            raise ModelError(
                "A schedule is measured against a model, and this environment states none. Pass schedule.mdp, with "
                "cohort=True if it is a grid, or step the environment with schedule.predict."
            )
        first, start = list(agent.policies), agent.start if start is None else start
        agent = agent.then
    if single is not None and continuous and not cohort:
        if grid is not None:
            evaluation = evaluate(grid, agent)
            experiment = on_grid(single, evaluation, start, _start(evaluation, start), parts, set_state, rng)
            return measure_against_long_run(experiment, rollouts, steps)
        with isolated_torch(int(rng.integers(2**32))) if isinstance(agent, SB3Model) else nullcontext():
            experiment = on_box(single, _acting(agent, env, single, rng), start, parts, set_state, rng)
            return measure_against_long_run(experiment, rollouts, steps)
    if parts is not None or set_state is not None:
        raise ModelError("parts and set_state are for rollouts in a continuous environment.")
    if single is None or grid is not None:
        mdp = grid or as_mdp(env)
    elif cohort or has_readable_model(single):
        mdp, start = stated_model(env), Spaces.of(single).as_label(start)
    else:
        experiment = _without_model(single, policy_of_agent(agent, env), planned_on, start, rng)
        return measure_against_long_run(experiment, rollouts, steps)
    if isinstance(planned_on, MDP) and mdp.period is None:
        mdp = mdp.with_period(planned_on.period)
    evaluation = evaluate(mdp, policy_of_agent(agent, env))
    stepped = None if cohort or single is None or _moves_as_its_model(single) else single
    first = [mdp.as_policy(policy) for policy in first]
    return _against_model(evaluation, first, stepped, _start(evaluation, start), rollouts, steps, cohort, rng)


def _acting(agent: Any, env: object, single: gym.Env, rng: np.random.Generator) -> Act:
    """How an agent that has no table acts on a batch of continuous observations."""
    if isinstance(agent, SB3Model):
        if (agent.observation_space.shape, agent.action_space) != (single.observation_space.shape, single.action_space):
            raise ModelError(
                f"The model's spaces are {agent.observation_space} and {agent.action_space}, but the environment's "
                f"are {single.observation_space} and {single.action_space}."
            )
        return partial(sample_actions, agent, env, rng=rng)
    if hasattr(agent, "predict") and not hasattr(agent, "plan"):
        return lambda rows, copies: agent.predict(rows, deterministic=False)[0]
    raise ModelError(
        "A continuous environment needs a Stable-Baselines3 model, or an agent or a plan that was made on "
        "discretize(env, bins). For a policy table, pass that model in place of the environment."
    )


def _moves_as_its_model(env: gym.Env) -> bool:
    """Whether the native vector environment can stand in for it."""
    *wrappers, bare = layers(env)
    harmless = all(effect_of(wrapper) in (Effect.NONE, Effect.MAPS_REWARD) for wrapper in wrappers)
    return harmless and behaves_as(bare, TabularEnv) and model_layer(env) is bare


def _without_model(env: gym.Env, table: Any, planned_on: object, start: object, rng: np.random.Generator) -> Experiment:
    spaces = Spaces.of(env)
    start, (n_states, n_actions) = spaces.as_label(start), spaces.shape
    if isinstance(planned_on, MDP) and planned_on.mask.shape == spaces.shape:
        evaluation = evaluate(planned_on, table)
        return on_finite_spaces(env, evaluation.policy, evaluation, _start(evaluation, start), rng)
    # A model in which nothing moves checks the table and the start as any other would.
    staying = sp.csr_array(sp.kron(sp.eye_array(n_states), np.ones((n_actions, 1))))
    states, actions = spaces.observations.labels, spaces.actions.labels
    still = EnvModel(MDP(staying, np.zeros(spaces.shape), states=states, actions=actions), spaces)
    origin = Start.own(None, was_set=True) if start is None else _given_start(still, start)
    return on_finite_spaces(env, still.as_policy(table), None, origin, rng)


def _start(evaluation: Evaluation, given: object) -> Start:
    mdp = evaluation.mdp
    if given is not None:
        return _given_start(mdp, given)
    worst = mdp.state_index(evaluation.worst_start())
    return Start(np.eye(1, mdp.n_states, worst)[0], f"{mdp.name_state(worst)} (the worst start)", was_given=False)


def _given_start(mdp: MDP, given: object) -> Start:
    law = mdp.law(given)
    analysed_law(mdp, law)  # refuses a state that the task never reaches
    return Start(law, mdp.name_state(law.argmax()) if law.max() == 1 else "the given law")


def _against_model(
    evaluation: Evaluation,
    first: Sequence[Floats],
    stepped: gym.Env | None,
    start: Start,
    rollouts: int,
    steps: int | None,
    cohort: bool,
    rng: np.random.Generator,
) -> Measurement:
    """`stepped` is the environment to step one move at a time, or None to draw from the model.

    A schedule has `first` policies, one for each step before the evaluated one takes over.
    """
    mdp, law, agreement = evaluation.mdp, start.law, None
    assert law is not None
    if stepped is None:
        method, likely = "cohort" if cohort or rollouts > MOST_VECTOR_ROLLOUTS else "vector", law
    else:
        method, simulator = "step", FiniteSimulator(private_copy(stepped), int(rng.integers(2**32)))
        likely = simulator.likely_start(law, rng)
    steps = steps or _steps_to_floor(evaluation, first, likely, rollouts, MOST_DEFAULT_STEPS[method])
    steps_after = max(steps - len(first), 0)
    stretches = [*((table, 1) for table in first[:steps]), (evaluation.policy, steps_after)]
    if stepped is None:
        draw = cohort_histograms if method == "cohort" else vector_histograms
        histograms = _with_progress(draw(mdp, stretches, law, rollouts, rng), steps)
    elif rollouts * steps > MOST_SINGLE_STEPS:
        raise ModelError(
            f"{rollouts:,} rollouts of {steps:,} steps are too many to take one at a time; the limit is "
            f"{MOST_SINGLE_STEPS:,} steps in all. Pass cohort=True to draw them from the model instead."
        )
    else:
        paths, transitions = stepped_paths(simulator, stretches, law, rollouts, rng)
        histograms, agreement = counted(paths, rollouts, mdp.n_states), check_agreement(mdp, transitions)
        if not simulator.obeyed:
            law = np.bincount(paths[0], minlength=mdp.n_states) / rollouts
            start = Start.own(law, was_set=False)
    *scheduled, handed_over = _laws_under(mdp, first, law)
    steady, chain = np.roll(evaluation.steady_cycle(handed_over), len(first), axis=0), evaluation.chain
    decay, later = measure_decay(histograms, steady), evaluation.tv_curve(steps_after, handed_over)
    has_tail = chain.converges and not first
    return Measurement(
        **vars(decay),
        exact=np.concatenate([list(map(tv_distance, scheduled, cycle(steady))), later])[: steps + 1],
        slem=float(evaluation.slem),
        slem_error=float(evaluation.slem_error),
        start=start.name,
        start_set=start.was_set,
        method=method,
        agreement=agreement,
        obstacle=evaluation.why_never,
        carry_on=_carry_on(evaluation, law, rng) if has_tail else None,
    )


def _carry_on(evaluation: Evaluation, start: Floats, rng: np.random.Generator) -> Callable[[], Tail]:
    """It holds plain arrays only, so that a measurement can be sent between processes."""
    chain, seed = evaluation.chain, int(rng.integers(2**32))
    motion = Motion(chain.forward, chain.stationary, analysed_law(evaluation.mdp, start), chain.phase)
    return partial(measure_tail, motion, evaluation.slem, evaluation.slem_error, seed)


def _laws_under(mdp: MDP, policies: Sequence[Floats], start: Floats) -> list[Floats]:
    """The law before each policy's step, and after the last."""
    laws = [start]
    for policy in policies:
        laws.append(laws[-1] @ mdp.chain(policy))
    return laws


def _steps_to_floor(evaluation: Evaluation, first: Sequence[Floats], start: Floats, rollouts: int, most: int) -> int:
    """A quarter more than the exact distance takes to sink to the noise floor, after any `first` policies."""
    start = _laws_under(evaluation.mdp, first, start)[-1]
    most = STEPS_WITHOUT_MIXING if evaluation.slem >= 1 else most
    steady = evaluation.steady_cycle(start)
    floor = max(*(noise_floor(law, rollouts) for law in steady), 1 / rollouts)
    distances = map(tv_distance, evaluation.laws(most, start), cycle(steady))
    sunk = next((step for step, distance in enumerate(distances) if distance <= floor), most)
    return len(first) + min(max(sunk + sunk // 4, FEWEST_DEFAULT_STEPS), most)


def _with_progress(histograms: Iterable[Ints], steps: int) -> Iterator[Ints]:
    with progress_bar("Rolling out", steps + 1) as bar:
        for histogram in histograms:
            yield histogram
            bar.update()
