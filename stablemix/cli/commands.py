"""The subcommands. Each is a function that runs it, whose docstring is its help, and one that adds its arguments."""

import json
import sys
import textwrap
import warnings
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

from stablemix.agents import Agent
from stablemix.baselines import Method, compare
from stablemix.baselines.engines import connect
from stablemix.baselines.methods import NAMES
from stablemix.baselines.running import CACHE, FailedJobs, default_methods
from stablemix.cli.models import add_model_arguments, load_model, typed_label, typed_setting
from stablemix.cli.requests import add_options, add_planner_arguments, build_agent, options_of, options_taken_by, share
from stablemix.envs import REGISTERED, Listing
from stablemix.errors import ModelError, PlanningError
from stablemix.formatting import WIDTH
from stablemix.mdp import MDP, as_mdp
from stablemix.planning import CRITERIA, Plan, after_forcing, frontier, recover
from stablemix.plots.canvas import get_panels, save_figure
from stablemix.rollouts import measure_mixing

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def plan_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_planner_arguments(parser)
    parser.add_argument("--round", type=share, metavar="STEP", help="make every probability a multiple of this")
    parser.add_argument("--explain", action="store_true", help="say where the plan differs from the optimum")
    parser.add_argument("--policy", metavar="FILE", help="write the policy as a CSV table")
    parser.add_argument("--save", metavar="FILE", help="save the agent, for Agent.load or `measure --agent`")
    _add_plot_argument(parser, "the response to a shock, the spectrum and the policy")


def run_plan(args: Namespace) -> None:
    """Find a policy that mixes fast, and print its figures."""
    model = load_model(args)
    agent = build_agent(model, options_of(args, as_mdp(model)), args.optimal)
    if args.round is not None:
        agent = Agent(agent.plan.rounded(args.round), model)
    plan = agent.plan
    _show(
        args,
        lambda: plan.to_dict() | ({"explanation": plan.explain().to_dict()} if args.explain else {}),
        lambda: f"{plan}\n\n{plan.explain()}" if args.explain else str(plan),
    )
    if args.save:
        agent.save(args.save)
    if args.policy:
        plan.to_csv(args.policy)
    _draw(args, lambda: _overview(plan))


def _overview(plan: Plan) -> "Axes":
    panels = get_panels("RRS;PPP", (12, 8))
    plan.plot_spectrum(panels["S"])
    plan.plot_policy(panels["P"])
    return plan.plot_response(ax=panels["R"])


def frontier_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--gain-losses", type=share, nargs="+", metavar="SHARE", help="budgets, such as 1%% 2%% 5%%")
    parser.add_argument("--deltas", type=float, nargs="+", metavar="RADIUS", help="sweep the poster's method instead")
    add_options(parser, "what to plan for", options_taken_by(frontier))
    _add_plot_argument(parser, "the curve beside its baselines")


def run_frontier(args: Namespace) -> None:
    """Trace the curve of gain against mixing."""
    mdp = as_mdp(load_model(args))
    curve = frontier(mdp, args.gain_losses, deltas=args.deltas, **options_of(args, mdp))
    _show(args, curve.to_dict, curve.__str__)
    _draw(args, curve.plot)


def recover_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    shock = parser.add_argument_group("the shock")
    shock.add_argument("--force", metavar="ACTION", help="the action that every unit was made to take, such as off")
    shock.add_argument("--for", dest="duration", type=int, metavar="STEPS", help="how long it was forced")
    shock.add_argument("--start", metavar="STATE", help="where all units are, or with --force where they were before")
    shock.add_argument("--hour", type=int, help="with --force, on a model with a period: when it began, from 0")
    goal = parser.add_argument_group("the recovery")
    goal.add_argument("--steps", type=int, help="find the cheapest schedule of this length (default: a short one)")
    goal.add_argument("--epsilon", type=float, help="the total variation that counts as recovered (default: 0.01)")
    goal.add_argument(
        "--limit",
        action="append",
        dest="limits",
        metavar="RULE",
        help="a share of the fleet at every step, such as 'action=on<=0.6' or 'state=a|b>=20%%'; repeatable",
    )
    goal.add_argument("--max-recovery-cost", type=float, metavar="COST", help="the most reward that a unit may lose")
    goal.add_argument("--then", metavar="FILE", help="a saved plan or agent that units usually follow, not the optimum")
    goal.add_argument("--time-limit", type=float, metavar="SECONDS", help="then return the best schedule so far")
    parser.add_argument("--policy", metavar="FILE", help="write the policy of each step as a CSV table")
    parser.add_argument("--save", metavar="FILE", help="save the schedule, for Schedule.load")
    _add_plot_argument(parser, "the limited quantity under the optimum, a staggered restart and the schedule")


def run_recover(args: Namespace) -> None:
    """Schedule a fleet's way back to its steady state after a known shock."""
    if (args.force is None) != (args.duration is None) or (args.force is None and args.start is None):
        raise ModelError("Say what the shock was: --force ACTION --for STEPS, or --start STATE.")
    if args.hour is not None and args.force is None:
        raise ModelError("--hour says when a forced action began, so it needs --force.")
    mdp = as_mdp(load_model(args))
    options = options_of(args, mdp) | {"steps": args.steps, "max_recovery_cost": args.max_recovery_cost}
    then = None if args.then is None else _saved_plan(args.then, mdp)
    start = options.pop("start", None)
    if args.force is not None:
        action = typed_label(args.force, mdp.actions, "action")
        start = after_forcing(mdp, action, args.duration, start=start, policy=then, hour=args.hour)
    schedule = recover(mdp, start, then=then, **options)
    _show(args, schedule.to_dict, schedule.__str__)
    if args.save:
        schedule.save(args.save)
    if args.policy:
        schedule.to_csv(args.policy)
    _draw(args, schedule.plot)


def _saved_plan(path: str, mdp: MDP) -> Plan:
    plan = Plan.load(path)
    if (list(plan.mdp.states), list(plan.mdp.actions)) != (list(mdp.states), list(mdp.actions)):
        raise ModelError(f"{path} is a plan for other states or actions than this model's. Plan again on this model.")
    return plan


def measure_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_planner_arguments(parser)
    parser.add_argument("--agent", metavar="FILE", help="roll out a saved agent or plan instead of planning")
    parser.add_argument("--rollouts", type=float, default=10_000, metavar="N", help="up to 1e12 (default: 10000)")
    parser.add_argument("--steps", type=int, help="their length (default: until the noise floor)")
    parser.add_argument("--cohort", action="store_true", help="draw only the counts in each state, from the model")
    _add_plot_argument(parser, "the decay")


def run_measure(args: Namespace) -> None:
    """Plan, then roll the policy out and compare its mixing with the prediction."""
    model = load_model(args)
    options = options_of(args, as_mdp(model))
    start = options.get("start")
    counts_from_a_start = args.criterion is not None and CRITERIA[args.criterion].timed
    if not counts_from_a_start and args.max_mixing_time is None:
        options.pop("start", None)  # it is then only where the rollouts begin
    if args.agent and (args.optimal or options.keys() - {"seed"}):
        raise ModelError("--agent has its policy already, so it takes no planning options.")
    plan = Plan.load(args.agent) if args.agent else build_agent(model, options, args.optimal).plan
    if not args.agent and plan.status == "interrupted":
        raise KeyboardInterrupt
    measured = measure_mixing(
        model, plan, rollouts=args.rollouts, steps=args.steps, start=start, seed=args.seed, cohort=args.cohort
    )
    _show(args, lambda: measured.to_dict() | {"plan": plan.to_dict()}, lambda: f"{plan}\n\n{measured}")
    _draw(args, measured.plot)


def compare_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument(
        "--methods",
        nargs="+",
        metavar="NAME",
        help=f"any of {', '.join(NAMES)}; options follow colons, as in ppo:gamma=0.9:ent_coef=0.1",
    )
    parser.add_argument("--agent", action="append", default=[], metavar="FILE", help="add a saved agent; repeatable")
    parser.add_argument("--timesteps", type=float, metavar="N", help="for each learner (default: 100000)")
    parser.add_argument("--seeds", type=int, metavar="N", help="how many runs of each learner (default: 5)")
    parser.add_argument("--end-reward", type=float, metavar="REWARD", help="added when an episode ends")
    parser.add_argument("--rollouts", type=float, metavar="N", help="to measure each rate (default: 1e6)")
    parser.add_argument("--workers", type=int, metavar="N", help="local processes (default: one for each core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster instead")
    parser.add_argument("--cache", default=CACHE, metavar="FOLDER", help=f"keeps finished jobs (default: {CACHE})")
    parser.add_argument("--no-cache", dest="cache", action="store_const", const=None, help="keep nothing")
    parser.add_argument("--csv", metavar="FILE", help="write a row for each method, policy and seed")
    parser.add_argument("--html", metavar="FILE", help="write a self-contained report")
    add_options(parser, "for the methods that take them", options_taken_by(compare))
    _add_plot_argument(parser, "gain against mixing")


def run_compare(args: Namespace) -> None:
    """Set the planners beside Stable-Baselines3's learners."""
    model, methods = load_model(args), _methods(args)
    names = (*options_taken_by(compare), "timesteps", "seeds", "end_reward", "rollouts", "workers")
    options = {name: getattr(args, name) for name in names if getattr(args, name) is not None}
    with warnings.catch_warnings(), connect(args.scheduler) if args.scheduler else nullcontext() as client:
        warnings.simplefilter("ignore", FailedJobs)  # the output lists them
        result = compare(model, methods, client=client, cache=args.cache, **options)
    result.name = result.name or args.model
    _show(args, result.to_dict, result.__str__)
    if args.csv:
        result.to_csv(args.csv)
    if args.html:
        result.to_html(args.html)
    _draw(args, result.plot)
    if result.failures:
        raise PlanningError(f"Some jobs failed. The first: {result.failures[0]}")


def _methods(args: Namespace) -> list[object]:
    named = default_methods() if args.methods is None else map(_method, args.methods)
    return [*named, {path: Plan.load(path) for path in args.agent}]


def _method(text: str) -> Method:
    name, *options = text.split(":")
    if not all("=" in option for option in options):
        raise ModelError(f"--methods takes NAME or NAME:OPTION=VALUE, not {text!r}.")
    return Method(name, **dict(map(typed_setting, options)))


def envs_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Set a parameter with `stablemix plan Thermostat-v0 --set levels=60`."


def run_envs(args: Namespace) -> None:
    """List the bundled environments and their parameters."""
    _show(
        args,
        lambda: [{"id": each.id, "summary": each.summary, "parameters": each.parameters} for each in REGISTERED],
        lambda: "\n".join(map(_described, REGISTERED)),
    )


def _described(family: Listing) -> str:
    defaults = " ".join(f"{name}={value!r}".replace(" ", "") for name, value in family.parameters.items())
    lines = textwrap.wrap(defaults, WIDTH, initial_indent="    ", subsequent_indent="    ", break_long_words=False)
    return "\n".join([f"{family.id}: {family.summary}", *lines])


def _add_plot_argument(parser: ArgumentParser, what: str) -> None:
    parser.add_argument("--plot", metavar="FILE", help=f"draw {what} into a .png, .svg or .pdf file")


def _show(args: Namespace, data: Callable[[], object], text: Callable[[], str]) -> None:
    """Print one of the two forms. Characters that the terminal lacks are escaped."""
    output = json.dumps(data(), indent=2, allow_nan=False) if args.json else text()
    print(output.encode(sys.stdout.encoding, "backslashreplace").decode(sys.stdout.encoding), flush=True)


def _draw(args: Namespace, plot: Callable[[], "Axes"]) -> None:
    if args.plot:
        save_figure(plot(), args.plot)


COMMANDS = {
    "plan": (plan_arguments, run_plan),
    "frontier": (frontier_arguments, run_frontier),
    "recover": (recover_arguments, run_recover),
    "measure": (measure_arguments, run_measure),
    "compare": (compare_arguments, run_compare),
    "envs": (envs_arguments, run_envs),
}
