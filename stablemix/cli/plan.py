"""Find a policy that mixes fast, and print its figures."""

from argparse import ArgumentParser, Namespace

from stablemix.agents import Agent
from stablemix.cli.models import add_model_arguments, load_model
from stablemix.cli.output import add_plot_argument, draw, show
from stablemix.cli.requests import add_planner_arguments, build_agent, options_of, share
from stablemix.mdp import as_mdp
from stablemix.planning import Plan
from stablemix.plots.canvas import get_panels


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_planner_arguments(parser)
    parser.add_argument("--round", type=share, metavar="STEP", help="make every probability a multiple of this")
    parser.add_argument("--explain", action="store_true", help="say where the plan differs from the optimum")
    parser.add_argument("--policy", metavar="FILE", help="write the policy as a CSV table")
    parser.add_argument("--save", metavar="FILE", help="save the agent, for Agent.load or `measure --agent`")
    add_plot_argument(parser, "the response to a shock, the spectrum and the policy")


def run(args: Namespace) -> None:
    model = load_model(args)
    agent = build_agent(model, options_of(args, as_mdp(model)), args.optimal)
    if args.round is not None:
        agent = Agent(agent.plan.rounded(args.round), model)
    plan = agent.plan
    show(
        args,
        lambda: plan.to_dict() | ({"explanation": plan.explain().to_dict()} if args.explain else {}),
        lambda: f"{plan}\n\n{plan.explain()}" if args.explain else str(plan),
    )
    if args.save:
        agent.save(args.save)
    if args.policy:
        plan.to_csv(args.policy)
    draw(args, lambda: _overview(plan))


def _overview(plan: Plan) -> object:
    panels = get_panels("RRS;PPP", (12, 8))
    plan.plot_spectrum(panels["S"])
    plan.plot_policy(panels["P"])
    return plan.plot_response(ax=panels["R"])
