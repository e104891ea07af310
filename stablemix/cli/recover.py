"""Schedule a fleet's way back to its steady state after a known shock."""

from argparse import ArgumentParser, Namespace

from stablemix.arrays import Floats
from stablemix.cli.models import add_model_arguments, load_model, typed_label
from stablemix.cli.output import add_plot_argument, draw, show
from stablemix.cli.requests import options_of
from stablemix.errors import ModelError
from stablemix.mdp import MDP, as_mdp
from stablemix.planning import Plan, after_forcing, recover


def add_arguments(parser: ArgumentParser) -> None:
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
    add_plot_argument(parser, "the limited quantity under the optimum, a staggered restart and the schedule")


def run(args: Namespace) -> None:
    if (args.force is None) != (args.duration is None) or (args.force is None and args.start is None):
        raise ModelError("Say what the shock was: --force ACTION --for STEPS, or --start STATE.")
    if args.hour is not None and args.force is None:
        raise ModelError("--hour says when a forced action began, so it needs --force.")
    mdp = as_mdp(load_model(args))
    options = options_of(args, mdp) | {"steps": args.steps, "max_recovery_cost": args.max_recovery_cost}
    then = None if args.then is None else _saved_plan(args.then, mdp)
    start: Floats | None = options.pop("start", None)
    if args.force is not None:
        action = typed_label(args.force, mdp.actions, "action")
        start = after_forcing(mdp, action, args.duration, start=start, policy=then, hour=args.hour)
    schedule = recover(mdp, start, then=then, **options)
    show(args, schedule.to_dict, schedule.__str__)
    if args.save:
        schedule.save(args.save)
    if args.policy:
        schedule.to_csv(args.policy)
    draw(args, schedule.plot)


def _saved_plan(path: str, mdp: MDP) -> Plan:
    plan = Plan.load(path)
    if (list(plan.mdp.states), list(plan.mdp.actions)) != (list(mdp.states), list(mdp.actions)):
        raise ModelError(f"{path} is a plan for other states or actions than this model's. Plan again on this model.")
    return plan
