"""Plot the policies of a comparison against the frontier."""

import math
import textwrap
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from stablemix.plots.canvas import get_axes, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("tab:red", "tab:purple", "tab:orange", "tab:green", "tab:brown", "tab:pink", "tab:olive", "tab:cyan", "k")
MARKERS = "*Ds^vPXo<>p"


class Marks(NamedTuple):
    """One policy over its seeds. Policies of one `method` share a colour and a marker."""

    name: str
    method: str
    hollow: bool
    mixing: Sequence[float]
    gains: Sequence[float]


def plot_comparison(
    policies: Sequence[Marks], frontier: Marks, axis: str, close_up: bool, ax: "Axes | None" = None
) -> "Axes":
    """Up and to the left is better. Runs that never mix have no place, and are counted in the legend."""
    ax, legend = get_axes(ax, (10, 5.5)), []
    if frontier.gains:
        legend.append((ax.plot(frontier.mixing, frontier.gains, color="tab:blue", marker=".")[0], frontier.name))
    methods = list(dict.fromkeys(policy.method for policy in policies))
    for policy in policies:
        place, fill = methods.index(policy.method), "none" if policy.hollow else "full"
        colour, marker = COLOURS[place % len(COLOURS)], MARKERS[place % len(MARKERS)]
        (line,) = ax.plot(policy.mixing, policy.gains, marker, color=colour, fillstyle=fill, alpha=0.8)
        name = "\n".join(map(plain_text, textwrap.wrap(policy.name, 40, max_lines=2, placeholder="…")))
        never = policy.mixing.count(math.inf)
        legend.append((line, f"{name}, {never} never mixing" if never else name))
    if ax.dataLim.x1 > 1:  # times, where moduli end at 1
        _use_log_scale(ax)
    ax.set(xlabel=axis, ylabel="gain (reward per step)", title="Near the frontier" if close_up else "")
    if close_up:
        _keep_gains_near(ax, frontier.gains)
    if legend:
        ax.legend(*zip(*legend, strict=True), fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _use_log_scale(ax: "Axes") -> None:
    ax.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
    ax.xaxis.set_major_formatter("{x:g}")
    if np.ptp(np.log10(np.maximum(ax.dataLim.intervalx, 1))) < 3:
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "25" else "")
    ax.autoscale(axis="x")


def _keep_gains_near(ax: "Axes", gains: Sequence[float]) -> None:
    """One poor policy would otherwise squeeze the whole frontier into a line."""
    if gains and (span := max(gains) - min(gains)) > 1e-9 * abs(max(gains)):
        ax.set_ylim(min(gains) - span / 4, max(gains) + span / 10)
