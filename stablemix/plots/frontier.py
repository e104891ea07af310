"""Plot gain against mixing."""

import math
from collections.abc import Sequence
from typing import Any

from stablemix.planning import Frontier, Plan
from stablemix.plots.canvas import get_axes

AXIS = {"slem": "SLEM", "bound": "bound σ₂", "mixing_time": "mixing time (steps)"}
STYLES: dict[str, dict[str, Any]] = {
    "optimal": {"label": "optimum π*", "color": "tab:red", "marker": "*", "markersize": 13, "linestyle": ""},
    "surrogate": {"label": "the poster's π† (δ = 0.1)", "color": "tab:purple", "marker": "D", "linestyle": ""},
    "softmax": {"label": "tuned softmax", "color": "tab:orange", "marker": "s", "markersize": 4, "linestyle": "--"},
    "epsilon-greedy": {"label": "tuned ε-greedy", "color": "tab:green", "marker": "^", "linestyle": ":"},
}


def plot_frontier(frontier: Frontier, ax: Any = None) -> Any:
    """Up and to the left is better. A policy that never mixes is named in the legend, as it has no place."""
    ax, criterion = get_axes(ax), frontier[0].request.criterion

    def draw(plans: Sequence[Plan], label: str, **style: Any) -> None:
        figures = [frontier[0].figure(plan) for plan in plans]
        label += " (never mixes)" * all(figure == math.inf for figure in figures)
        ax.plot(figures, [plan.gain for plan in plans], label=label, **style)

    draw(frontier, "frontier", color="tab:blue", marker="o", zorder=3)
    for name, plans in frontier.baselines.items():
        if plans:
            draw(plans, zorder=4 if len(plans) == 1 else 2, **STYLES[name])
    if criterion == "mixing_time" and frontier[-1].figure() > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "235" else "")
    ax.set(xlabel=AXIS[criterion], ylabel="gain (reward per step)", title="Gain against mixing")
    ax.legend(fontsize="small")
    return ax
