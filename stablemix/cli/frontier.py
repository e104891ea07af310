"""Trace the curve of gain against mixing."""

from argparse import ArgumentParser, Namespace

from stablemix.cli.models import add_model_arguments, load_model
from stablemix.cli.output import add_plot_argument, draw, show
from stablemix.cli.requests import add_options, options_of, options_taken_by, share
from stablemix.mdp import as_mdp
from stablemix.planning.frontiers import frontier


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    parser.add_argument("--gain-losses", type=share, nargs="+", metavar="SHARE", help="budgets, such as 1%% 2%% 5%%")
    parser.add_argument("--deltas", type=float, nargs="+", metavar="RADIUS", help="sweep the poster's method instead")
    add_options(parser, "what to plan for", options_taken_by(frontier))
    add_plot_argument(parser, "the curve beside its baselines")


def run(args: Namespace) -> None:
    mdp = as_mdp(load_model(args))
    curve = frontier(mdp, args.gain_losses, deltas=args.deltas, **options_of(args, mdp))
    show(args, curve.to_dict, curve.__str__)
    draw(args, curve.plot)
