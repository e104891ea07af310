"""The study's plots."""

import math
from pathlib import Path
from typing import Any

from study_findings import DECAY_GROUPS, DEFAULT, Results, decaying, is_sb3, loss, row_of

from stablemix import Comparison
from stablemix.baselines.summary import Row
from stablemix.plots.canvas import get_axes, get_panels, save_figure
from stablemix.plots.comparison import MARKERS

SLOWEST = 10_000  # steps: slower policies, and those that never mix, are drawn here


def steps(row: Row) -> float:
    return min(row["mixing_time"], SLOWEST)


def draw_planners(results: Results) -> Any:
    ax = get_axes(size=(7.5, 4.2))
    methods = ("optimal", "surrogate", "softmax", "stable-lp", DEFAULT)
    for place, (method, marker) in enumerate(zip(methods, MARKERS, strict=False)):
        times = [steps(row_of(result, method)) for result in results.values()]
        ax.plot(times, [row + 0.13 * (place - 2) for row in range(len(results))], marker, label=method)
    for row in range(0, len(results), 2):
        ax.axhspan(row - 0.5, row + 0.5, color="0.95", zorder=0)
    ax.set_yticks(range(len(results)), list(results))
    ax.set(xscale="log", xlabel=f"mixing time (steps; {SLOWEST:,} stands for more, or never)")
    ax.set_ylim(len(results) - 0.5, -0.5)
    ax.xaxis.set_major_formatter("{x:,g}")
    ax.legend(fontsize="small")
    return ax


def draw_frontiers(results: Results) -> Any:
    columns = min(4, len(results) + 1)
    rows = math.ceil((len(results) + 1) / columns)
    letters = [chr(ord("A") + place) for place in range(rows * columns)]
    mosaic = ";".join("".join(letters[row * columns : (row + 1) * columns]) for row in range(rows))
    panels = list(get_panels(mosaic, (2.5 * columns, 2.3 * rows)).values())
    for ax, (name, result) in zip(panels, results.items(), strict=False):
        _draw_family(ax, name, result)
    for ax in panels[len(results) :]:
        ax.set_axis_off()
    panels[len(results)].legend(*panels[0].get_legend_handles_labels(), loc="center", frameon=False, fontsize="small")
    panels[0].figure.supxlabel(f"mixing time (steps; {SLOWEST:,} stands for more, or never)", fontsize="medium")
    panels[0].figure.supylabel("gain lost (% of |g*|)", fontsize="medium")
    return panels[0]


def _draw_family(ax: Any, name: str, result: Comparison) -> None:
    def draw(rows: list[Row], style: str, label: str, **more: Any) -> None:
        ax.plot(
            list(map(steps, rows)), [100 * loss(result, row) for row in rows], style, label=label, markersize=4, **more
        )

    sb3 = list(filter(is_sb3, result.rows))
    draw([row for row in sb3 if row["policy"] == "sampled"], "C1o", "SB3, sampled", alpha=0.6, markeredgewidth=0)
    draw([row for row in sb3 if row["policy"] == "greedy"], "C3x", "SB3, greedy", alpha=0.6)
    draw([row for row in result.rows if row["method"] == "learning"], "C2^", "LearningAgent")
    draw(result.frontier("mixing_time").rows, "C0.-", "frontier (given P)")
    ax.set(title=name, xscale="log", xlim=(0.7, 1.5 * SLOWEST))
    ax.set_yscale("symlog", linthresh=1, linscale=0.5)
    ax.set_ylim(200, -0.25)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter("{x:,g}")


def draw_decay(results: Results) -> Any:
    panels = get_panels("AB", (8, 3.8))
    truths = {"slem": "SLEM", "exact_rate": "the exact curve's rate over the same steps"}
    for ax, (truth, label) in zip(panels.values(), truths.items(), strict=True):
        ax.axline((1, 1), slope=1, color="0.7", linewidth=1, zorder=0)
        for group, marker in zip(DECAY_GROUPS, MARKERS, strict=False):
            rows = [row for row in decaying(results, group) if None not in (row["rate"], row[truth])]
            style = {"color": "0.5", "markersize": 2, "zorder": 1} if group == DECAY_GROUPS[-1] else {"markersize": 5}
            ax.plot([row[truth] for row in rows], [row["rate"] for row in rows], marker, label=group, **style)
        ax.set(xlabel=label, ylabel="measured rate")
    panels["B"].legend(fontsize="small")
    return panels["A"]


def draw_all(results: Results, folder: Path) -> None:
    for name, draw in {"planners": draw_planners, "frontiers": draw_frontiers, "decay": draw_decay}.items():
        save_figure(draw(results), folder / f"results-{name}.png")
