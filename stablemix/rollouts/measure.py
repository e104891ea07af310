"""Roll a policy out, and set its measured mixing beside the model's prediction."""

from collections.abc import Iterable, Iterator

import gymnasium as gym
import numpy as np

from stablemix.arrays import Floats, Ints
from stablemix.envs.grid import GridModel, SetState
from stablemix.envs.reading import model_layer
from stablemix.envs.tabular import TabularEnv
from stablemix.envs.wrappers import behaves_as, is_transparent, layers, single_envs, transforms_reward
from stablemix.errors import ModelError
from stablemix.evaluation import Evaluation, analysed_law, evaluate
from stablemix.mdp import MDP, as_mdp
from stablemix.parameters import whole
from stablemix.progress import progress_bar
from stablemix.rollouts.agreement import check_agreement
from stablemix.rollouts.grid_rollouts import Fleet, measure_on_grid
from stablemix.rollouts.histograms import Stepper, cohort_histograms, counted, vector_histograms
from stablemix.rollouts.result import Measurement
from stablemix.rollouts.sb3 import is_sb3_model, policy_table
from stablemix.rollouts.statistics import measure_decay, noise_floor, tv_distance

MOST_ROLLOUTS = 10**12
MOST_VECTOR_ROLLOUTS = 10**7
MOST_SINGLE_STEPS = 10**9
MOST_STEPS = 10**6
FEWEST_DEFAULT_STEPS = 10
STEPS_WITHOUT_MIXING = 100
MOST_DEFAULT_STEPS = {"step": 1000, "vector": 10_000, "cohort": 10_000}


def measure_mixing(
    env: object,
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

    Args:
        env: An environment or an `MDP`. Rollouts run on a copy, with no time limit, and restart when an episode ends.
        agent: An agent, a plan, a policy table, or a Stable-Baselines3 model.
        rollouts: How many, up to 10¹². Beyond 10⁷, our own environments switch to cohort mode.
        steps: Their length. By default, a little longer than the model needs to reach the noise floor.
        start: A state's label or a law. By default, the state that is slowest to mix.
        seed: Makes the result repeatable.
        cohort: Draw only the counts in each state, from the model. The cost then does not grow with `rollouts`,
            but the environment's `step` is not run, and so not checked.
        parts: For a continuous environment, the most stretches that each axis is cut into to count the rollouts.
        set_state: For a continuous environment, as in `discretize`. By default, what the agent's grid was made with.

    A continuous environment takes an agent that was planned on its grid, and raw observations as `start`. The result
    is then a `GridMeasurement`, which sets the real system beside the grid.
    """
    rollouts = whole("rollouts", rollouts, 2, MOST_ROLLOUTS)
    steps = None if steps is None else whole("steps", steps, 1, MOST_STEPS)
    (mdp, simulator), rng = _model_and_simulator(env, agent), np.random.default_rng(seed)
    evaluation = evaluate(mdp, policy_table(agent, env) if is_sb3_model(agent) else agent)
    law, start_name = _start(evaluation, start)
    if isinstance(mdp, GridModel) and simulator is not None and not cohort:
        fleet = Fleet(simulator, mdp, evaluation.policy, set_state or mdp.set_state, rng)
        origin = (start, "the given observations") if mdp.holds_observations(start) else (law, start_name)
        return measure_on_grid(fleet, evaluation, origin, rollouts, steps, parts)
    if parts is not None or set_state is not None:
        raise ModelError("parts and set_state are for rollouts in a continuous environment.")
    stepped = None if cohort else _stepped_env(env)
    agreement, start_set = None, True
    if stepped is None:
        method = "cohort" if cohort or rollouts > MOST_VECTOR_ROLLOUTS else "vector"
        steps = steps or _default_steps(evaluation, law, rollouts, method)
        draw = cohort_histograms if method == "cohort" else vector_histograms
        histograms = _with_progress(draw(mdp, evaluation.policy, law, rollouts, steps, rng), steps)
    else:
        method, stepper = "step", Stepper(stepped, evaluation.policy, rng)
        likely = stepper.likely_start(law)
        steps = steps or _default_steps(evaluation, likely, rollouts, method)
        _check_work(rollouts, steps)
        paths = stepper.paths(law, rollouts, steps)
        histograms = counted(paths, rollouts, mdp.n_states)
        agreement, start_set = check_agreement(mdp, stepper.transitions), stepper.obeyed
        if not start_set:
            law, start_name = np.bincount(paths[0], minlength=mdp.n_states) / rollouts, "the environment's own start"
    return Measurement(
        **vars(measure_decay(histograms, evaluation.limit(law))),
        exact=evaluation.tv_curve(steps, law),
        slem=float(evaluation.slem),
        slem_error=float(evaluation.slem_error),
        start=start_name,
        start_set=start_set,
        method=method,
        agreement=agreement,
    )


def _model_and_simulator(env: object, agent: object) -> tuple[MDP, gym.Env | None]:
    """The model, and the continuous environment that it is a grid of, if there is one."""
    if not isinstance(env, gym.Env) or not isinstance(env.observation_space, gym.spaces.Box):
        return as_mdp(env), env.env if isinstance(env, GridModel) else None
    model = getattr(getattr(agent, "plan", agent), "mdp", None)
    if not isinstance(model, GridModel):
        raise ModelError(
            "A continuous environment needs an agent or a plan that was made on discretize(env, bins). For a policy "
            "table, pass that model in place of the environment."
        )
    return model, env


def _stepped_env(env: object) -> gym.Env | None:
    """The environment to step one move at a time, or None if the native vector environment moves just as it does."""
    if isinstance(env, MDP):
        return None
    single = single_envs(env)[0]
    *wrappers, bare = layers(single)
    transparent = all(is_transparent(wrapper) or transforms_reward(wrapper) for wrapper in wrappers)
    return None if transparent and behaves_as(bare, TabularEnv) and model_layer(single) is bare else single


def _start(evaluation: Evaluation, start: object) -> tuple[Floats, str]:
    """The law of the first state, and its name."""
    mdp = evaluation.mdp
    if start is None:
        worst = mdp.state_index(evaluation.worst_start())
        return np.eye(1, mdp.n_states, worst)[0], f"{mdp.name_state(worst)} (the worst start)"
    law = mdp.law(start)
    analysed_law(mdp, law)  # refuses a state that the task never reaches
    return law, mdp.name_state(law.argmax()) if law.max() == 1 else "the given law"


def _default_steps(evaluation: Evaluation, start: Floats, rollouts: int, method: str) -> int:
    """A quarter more than the exact distance takes to sink to the noise floor."""
    most = STEPS_WITHOUT_MIXING if evaluation.slem >= 1 else MOST_DEFAULT_STEPS[method]
    steady = evaluation.limit(start)
    floor = max(noise_floor(steady, rollouts), 1 / rollouts)
    distances = (tv_distance(law, steady) for law in evaluation.laws(most, start))
    sunk = next((step for step, distance in enumerate(distances) if distance <= floor), most)
    return min(max(sunk + sunk // 4, FEWEST_DEFAULT_STEPS), most)


def _check_work(rollouts: int, steps: int) -> None:
    if rollouts * steps > MOST_SINGLE_STEPS:
        raise ModelError(
            f"{rollouts:,} rollouts of {steps:,} steps are too many to take one at a time; the limit is "
            f"{MOST_SINGLE_STEPS:,} steps in all. Pass cohort=True to draw them from the model instead."
        )


def _with_progress(histograms: Iterable[Ints], steps: int) -> Iterator[Ints]:
    with progress_bar("Rolling out", steps + 1) as bar:
        for histogram in histograms:
            yield histogram
            bar.update()
