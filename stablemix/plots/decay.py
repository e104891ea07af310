"""Plot a measured decay."""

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
    "fit": {"color": "tab:orange", "linewidth": 6, "alpha": 0.6, "zorder": 1.5},
    "slem": {"color": "tab:green", "linestyle": "--"},
    "remark": {"linestyle": ""},
}


class Curve(NamedTuple):
    """Distances at the steps from `first` on."""

    kind: Literal["measured", "exact", "fit", "slem", "remark"]
    label: str
    distances: Floats
    first: int = 0


def plot_decay(
    curves: Sequence[Curve], band: Floats, floor: float, bottom: float, title: str, ax: "Axes | None"
) -> "Axes":
    """Distances on a log scale down to `bottom`, with the band and the noise floor of the measured one."""
    ax, steps = get_axes(ax), np.arange(band.shape[1])
    ax.set(yscale="log", ylim=(bottom, 1.5), xlim=(0, steps[-1]))
    for curve in curves:
        ax.plot(curve.first + np.arange(len(curve.distances)), curve.distances, label=curve.label, **STYLES[curve.kind])
    ax.fill_between(steps, *np.maximum(band, bottom), color="tab:blue", alpha=0.2, linewidth=0, label="95% band")
    ax.axhline(floor, color="grey", linestyle=":", label=f"noise floor {floor:.2g}")
    ax.set(xlabel="step", ylabel="total variation from the steady state", title=plain_text(title))
    ax.locator_params(axis="x", integer=True)
    ax.legend(fontsize="small", loc="best")
    return ax
