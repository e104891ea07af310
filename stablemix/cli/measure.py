"""Plan, then roll the policy out and compare its mixing with the prediction."""

from argparse import ArgumentParser, Namespace

from stablemix.cli.models import add_model_arguments, load_model
from stablemix.cli.output import add_plot_argument, draw, show
from stablemix.cli.requests import add_planner_arguments, build_agent, options_of
from stablemix.errors import ModelError
from stablemix.mdp import as_mdp
from stablemix.planning import CRITERIA, Plan
from stablemix.rollouts import measure_mixing


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_planner_arguments(parser)
    parser.add_argument("--agent", metavar="FILE", help="roll out a saved agent or plan instead of planning")
    parser.add_argument("--rollouts", type=float, default=10_000, metavar="N", help="up to 1e12 (default: 10000)")
    parser.add_argument("--steps", type=int, help="their length (default: until the noise floor)")
    parser.add_argument("--cohort", action="store_true", help="draw only the counts in each state, from the model")
    add_plot_argument(parser, "the decay")


def run(args: Namespace) -> None:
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
    show(args, lambda: measured.to_dict() | {"plan": plan.to_dict()}, lambda: f"{plan}\n\n{measured}")
    draw(args, measured.plot)
