"""List the bundled environments and their parameters."""

import textwrap
from argparse import ArgumentParser, Namespace

from stablemix.cli.output import show
from stablemix.envs import REGISTERED, Listing


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "Set a parameter with `stablemix plan Thermostat-v0 --set levels=60`."


def run(args: Namespace) -> None:
    show(
        args,
        lambda: [{"id": each.id, "summary": each.summary, "parameters": each.parameters} for each in REGISTERED],
        lambda: "\n".join(map(_described, REGISTERED)),
    )


def _described(family: Listing) -> str:
    defaults = " ".join(f"{name}={value!r}".replace(" ", "") for name, value in family.parameters.items())
    lines = textwrap.wrap(defaults, 110, initial_indent="    ", subsequent_indent="    ", break_long_words=False)
    return "\n".join([f"{family.id}: {family.summary}", *lines])
