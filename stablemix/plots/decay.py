"""Plot a measured decay."""

import textwrap
from typing import Any

import numpy as np

from stablemix.formatting import format_slem
from stablemix.plots.canvas import get_axes, plain_text
from stablemix.rollouts.result import Measurement
from stablemix.rollouts.statistics import log_line

MEASURED, FITTED, PREDICTED = "tab:blue", "tab:orange", "tab:green"


def plot_decay(measurement: Measurement, ax: Any = None) -> Any:
    """The measured distance with its band, the exact curve, the noise floor, and the slopes of the fit and the SLEM."""
    ax, steps = get_axes(ax), np.arange(measurement.steps + 1)
    bottom = (measurement.floor or 1 / measurement.rollouts) / 5
    ax.set(yscale="log", ylim=(bottom, 1.5), xlim=(0, measurement.steps))
    ax.plot(steps, measurement.tv, color=MEASURED, linewidth=2, label=measurement.CURVES[0])
    band = np.maximum(measurement.band, bottom)
    ax.fill_between(steps, *band, color=MEASURED, alpha=0.2, linewidth=0, label="95% band")
    ax.plot(steps, measurement.exact, color="black", linewidth=1, label=measurement.CURVES[1])
    ax.axhline(measurement.floor, color="grey", linestyle=":", label=f"noise floor {measurement.floor:.2g}")
    _draw_slopes(ax, measurement)
    ax.set(xlabel="step", ylabel="total variation from the steady state")
    ax.xaxis.get_major_locator().set_params(integer=True)
    title = textwrap.shorten(f"{measurement.rollouts:,} rollouts from {measurement.start}", 80)
    if measurement.agreement and not measurement.agreement.agrees:
        title += "\nThe environment's step disagrees with its P"
    ax.set_title(plain_text(title))
    ax.legend(fontsize="small", loc="best")
    return ax


def _draw_slopes(ax: Any, measurement: Measurement) -> None:
    slem = f"predicted SLEM {format_slem(measurement.slem, measurement.slem_error)}"
    if not (measurement.window and measurement.rate_interval):
        ax.plot([], [], " ", label=f"rate not resolved; {slem}")
        return
    (first, last), (low, high) = measurement.window, measurement.rate_interval
    fitted = np.arange(first, last + 1)
    line = np.exp(np.polyval(log_line(measurement.tv, measurement.window), fitted))
    rate = f"fitted rate {measurement.rate:.4f} ({low:.4f} to {high:.4f})"
    ax.plot(fitted, line, color=FITTED, linewidth=6, alpha=0.6, zorder=1.5, label=rate)
    later = np.arange(first, measurement.steps + 1)
    ax.plot(later, line[0] * measurement.slem ** (later - first), color=PREDICTED, linestyle="--", label=slem)
