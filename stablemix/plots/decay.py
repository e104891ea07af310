"""Plot a measured decay under its verdict."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal, NamedTuple

import numpy as np

from stablemix.arrays import Floats
from stablemix.plots.canvas import get_axes, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

STYLES: dict[str, dict] = {
    "measured": {"color": "tab:blue", "linewidth": 2},
    "exact": {"color": "black", "linewidth": 1},
    "tail": {"color": "tab:orange", "linewidth": 4, "alpha": 0.5, "zorder": 1.5},
    "slem": {"color": "tab:green", "linewidth": 2, "linestyle": "--"},
}


class Curve(NamedTuple):
    """Distances at the steps from `first` on."""

    kind: Literal["measured", "exact", "tail", "slem"]
    label: str
    distances: Floats
    first: int = 0


def plot_decay(
    curves: Sequence[Curve],
    band: Floats,
    floor: float,
    late: Sequence[Curve],
    source: str,
    verdict: Sequence[str],
    ax: "Axes | None",
) -> "Axes":
    """The rollouts from `source` with their band and noise floor, and to their right any `late` curves."""
    ax, steps, bottom = get_axes(ax, (11 if late else 7.5, 5)), np.arange(band.shape[1]), floor / 5
    is_empty = not ax.lines
    ax.set_ylim(bottom, 1.5)
    _draw(ax, curves)
    ax.fill_between(steps, *np.maximum(band, bottom), color="tab:blue", alpha=0.2, linewidth=0, label="95% band")
    ax.axhline(floor, color="grey", linestyle=":", label=f"noise floor {floor:.2g}")
    ax.set(xlabel=plain_text(f"step\n{source}"), ylabel="total variation from the steady state")
    ax.set_title("\n".join(verdict), loc="left", fontsize="medium")
    ax.legend(fontsize="small", loc="best")
    if late and is_empty:  # a decay that is laid over another adds no panel
        beside = _split_off(ax)
        _draw(beside, late)
        beside.set(xlabel="step\nthe same start, carried on")
        beside.legend(fontsize="small", loc="best")
    return ax


def _split_off(ax: "Axes") -> "Axes":
    """New axes in the right part of the space that `ax` had, so that the pair fits into any layout of the caller's."""
    if (place := ax.get_subplotspec()) is None:
        box = ax.get_position()
        ax.set_position((box.x0, box.y0, box.width / 2, box.height))
        return ax.inset_axes((1.25, 0, 0.75, 1))
    halves = place.subgridspec(1, 2, width_ratios=(5, 4))
    ax.set_subplotspec(halves[0])
    return ax.figure.add_subplot(halves[1])


def _draw(ax: "Axes", curves: Sequence[Curve]) -> None:
    for curve in curves:
        ax.plot(curve.first + np.arange(len(curve.distances)), curve.distances, label=curve.label, **STYLES[curve.kind])
    ax.set(yscale="log", xlim=(0, len(curves[0].distances) - 1))
    ax.locator_params(axis="x", integer=True)
