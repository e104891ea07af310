"""Plot a fleet's recovery under a schedule, beside other ways to restart it."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from stablemix.arrays import Floats
from stablemix.plots.canvas import get_axes, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STYLES = {"usual": ("tab:red", 1.2), "staggered": ("tab:orange", 1.2), "schedule": ("tab:blue", 2.2)}  # colour, width


class Curve(NamedTuple):
    kind: str  # a key of STYLES
    legend: str
    means: Floats  # at t = 0, 1, 2, ...


def plot_recovery(
    curves: Sequence[Curve], hand_over: int, bounds: Sequence[float], label: str, ax: Axes | None = None
) -> Axes:
    """Each curve by step, with a line at each finite bound, and the steps before the hand-over shaded."""
    axes = get_axes(ax)
    for curve in curves:
        colour, width = STYLES[curve.kind]
        axes.plot(curve.means, color=colour, linewidth=width, label=plain_text(curve.legend))
    for bound in filter(math.isfinite, bounds):
        axes.axhline(bound, color="black", linestyle="--", linewidth=0.9, label=f"limit: {bound:g}")
    axes.axvspan(0, hand_over, color="tab:blue", alpha=0.07, linewidth=0, label=f"until the hand-over at {hand_over}")
    axes.set(xlabel="steps since the shock", ylabel=plain_text(label), xlim=(0, len(curves[0].means) - 1))
    axes.set_title("The fleet's recovery")
    low, high = axes.get_ylim()
    axes.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
    axes.legend(fontsize="small", loc="upper right", ncols=2)
    return axes
