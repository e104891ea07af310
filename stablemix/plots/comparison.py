"""Plot a comparison against the frontier, and draw the figures of its report."""

import math
import textwrap
from collections.abc import Sequence
from itertools import cycle
from typing import Any

import numpy as np

from stablemix.baselines import Comparison
from stablemix.baselines.summary import Row, by_policy, name_of
from stablemix.parameters import choice
from stablemix.plots.canvas import as_svg, get_axes, plain_text
from stablemix.plots.frontier import AXIS

COLOURS = ("tab:red", "tab:purple", "tab:orange", "tab:green", "tab:brown", "tab:pink", "tab:olive", "tab:cyan", "k")
MARKERS = "*Ds^vPXo<>p"


def plot_comparison(
    comparison: Comparison, ax: Any = None, criterion: str | None = None, close_up: bool = False
) -> Any:
    """Up and to the left is better. Greedy policies are hollow, and those that never mix are counted in the legend."""
    criterion = choice("criterion", criterion or comparison.settings["criterion"], list(AXIS))
    ax = get_axes(ax, (10, 5.5))
    points = [row for row in comparison.frontier(criterion).rows if row["error"] is None]
    legend = [(_draw(ax, points, criterion, color="tab:blue", marker="."), "frontier")] if points else []
    methods = dict.fromkeys(row["method"] for row in comparison.rows)
    styles = dict(zip(methods, zip(cycle(COLOURS), cycle(MARKERS), strict=False), strict=False))
    for runs in by_policy(comparison.rows):
        colour, marker = styles[runs[0]["method"]]
        fill = "none" if runs[0]["policy"] == "greedy" else "full"
        line = _draw(ax, runs, criterion, color=colour, marker=marker, fillstyle=fill, linestyle="", alpha=0.8)
        never = sum(run[criterion] == math.inf for run in runs)
        legend.append((line, _short(name_of(runs[0])) + f", {never} never mixing" * (never > 0)))
    if criterion == "mixing_time":
        ax.set_xscale("symlog", linthresh=1, linscale=0.3, subs=range(2, 10))
        ax.xaxis.set_major_formatter("{x:g}")
        if np.ptp(np.log10(np.maximum(ax.dataLim.intervalx, 1))) < 3:
            ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "25" else "")
        ax.autoscale(axis="x")
    ax.set(xlabel=AXIS[criterion], ylabel="gain (reward per step)", title="Near the frontier" if close_up else "")
    if close_up:
        _keep_gains_near(ax, [point["gain"] for point in points])
    if legend:
        ax.legend(*zip(*legend, strict=True), fontsize="small", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return ax


def _draw(ax: Any, rows: Sequence[Row], criterion: str, **style: Any) -> Any:
    return ax.plot([row[criterion] for row in rows], [row["gain"] for row in rows], **style)[0]


def _keep_gains_near(ax: Any, gains: Sequence[float]) -> None:
    """One poor policy would otherwise squeeze the whole frontier into a line."""
    if gains and (span := max(gains) - min(gains)) > 1e-9 * abs(max(gains)):
        ax.set_ylim(min(gains) - span / 4, max(gains) + span / 10)


def _short(label: str) -> str:
    return "\n".join(map(plain_text, textwrap.wrap(label, 40, max_lines=2, placeholder="…")))


def report_drawings(comparison: Comparison) -> tuple[list[str], dict[str, str]]:
    """The frontier from near and far, and each policy's decay at its first seed by name, as SVG."""
    firsts = [runs[0] for runs in by_policy(comparison.rows)]
    decays = {name_of(row): as_svg(comparison.measurement(row).plot(get_axes(size=(6, 3.8)))) for row in firsts}
    return [as_svg(plot_comparison(comparison, close_up=near)) for near in (True, False)], decays
