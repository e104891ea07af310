"""Set the planners beside Stable-Baselines3's learners."""

import warnings
from argparse import ArgumentParser, Namespace
from contextlib import nullcontext

from stablemix.baselines import Method, compare
from stablemix.baselines.engines import connect
from stablemix.baselines.methods import NAMES
from stablemix.baselines.running import CACHE, FailedJobs, default_methods
from stablemix.cli.models import add_model_arguments, load_model, typed_setting
from stablemix.cli.output import add_plot_argument, draw, show
from stablemix.cli.requests import add_options, options_taken_by
from stablemix.errors import ModelError, PlanningError
from stablemix.planning import Plan

SHARED = options_taken_by(compare)
OPTIONS = (*SHARED, "timesteps", "seeds", "end_reward", "rollouts", "workers")


def add_arguments(parser: ArgumentParser) -> None:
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
    add_options(parser, "for the methods that take them", SHARED)
    add_plot_argument(parser, "gain against mixing")


def run(args: Namespace) -> None:
    model, methods = load_model(args), _methods(args)
    options = {name: getattr(args, name) for name in OPTIONS if getattr(args, name) is not None}
    with warnings.catch_warnings(), connect(args.scheduler) if args.scheduler else nullcontext() as client:
        warnings.simplefilter("ignore", FailedJobs)  # the output lists them
        result = compare(model, methods, client=client, cache=args.cache, **options)
    result.name = result.name or args.model
    show(args, result.to_dict, result.__str__)
    if args.csv:
        result.to_csv(args.csv)
    if args.html:
        result.to_html(args.html)
    draw(args, result.plot)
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
