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
    curves: Sequence[Curve], band: Floats, floor: float, bottom: float, verdict: Sequence[str], ax: "Axes | None"
) -> "Axes":
    """Distances on a log scale down to `bottom`, with the band and the noise floor of the measured one."""
    ax, steps = get_axes(ax, (7.5, 5)), np.arange(band.shape[1])
    ax.set(yscale="log", ylim=(bottom, 1.5), xlim=(0, max(len(curve.distances) for curve in curves) - 1))
    for curve in curves:
        shown = curve.first + np.arange(len(curve.distances))
        ax.plot(shown, curve.distances, label=plain_text(curve.label), **STYLES[curve.kind])
    ax.fill_between(steps, *np.maximum(band, floor / 5), color="tab:blue", alpha=0.2, linewidth=0, label="95% band")
    ax.plot(steps[[0, -1]], [floor, floor], color="grey", linestyle=":", label=f"the rollouts' noise floor {floor:.2g}")
    ax.set(xlabel="step", ylabel="total variation from the steady state")
    ax.set_title("\n".join(verdict), loc="left", fontsize="medium", wrap=True)
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small", loc="best")
    return ax
