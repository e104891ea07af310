"""Plot a plan beside the optimum: the spectrum, the response to a shock, and the frontier. And a schedule likewise."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Floats
from stablemix.formatting import per, units
from stablemix.plots.canvas import get_axes, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes

COLOURS = ("tab:red", "tab:blue")  # the optimum's, and the plan's
FRONTIERS: dict[str, tuple[str, str, dict[str, Any]]] = {  # the legend, matplotlib's format string, and the style
    "frontier": ("frontier", "o-", {"color": "tab:blue", "zorder": 3}),
    "optimal": ("optimum π*", "*", {"color": "tab:red", "markersize": 13, "zorder": 4}),
    "surrogate": ("π†, state form (δ = 0.1)", "D", {"color": "tab:purple", "zorder": 4}),
    "softmax": ("tuned softmax", "s--", {"color": "tab:orange", "markersize": 4}),
    "epsilon-greedy": ("tuned ε-greedy", "^:", {"color": "tab:green"}),
}
RESTARTS = {"usual": ("tab:red", 1.2), "staggered": ("tab:orange", 1.2), "schedule": ("tab:blue", 2.2)}  # colour, width


def plot_spectrum(spectra: Mapping[str, tuple[NDArray[np.inexact], float]], title: str, ax: Axes | None) -> Axes:
    """Each policy's eigenvalues, and a circle at its SLEM."""
    ax, circle = get_axes(ax, (5, 5.5)), np.exp(1j * np.linspace(0, 2 * np.pi, 300))
    ax.plot(circle.real, circle.imag, color="grey", linewidth=0.6)
    for (label, (values, slem)), colour in zip(spectra.items(), COLOURS, strict=False):
        ax.plot(values.real, values.imag, "o", color=colour, markersize=3.5, alpha=0.7, label=label)
        ax.plot(slem * circle.real, slem * circle.imag, "--", color=colour, linewidth=0.8)
    ax.set(aspect="equal", xlabel="real part", ylabel="imaginary part", title=title, ylim=(-1.5, 1.1))
    ax.legend(fontsize="small", loc="lower center", frameon=False)
    return ax


def plot_response(
    times: Floats,
    curves: Mapping[str, tuple[Floats, Floats]],
    origin: str,
    label: str,
    unit: str | None,
    ax: Axes | None,
) -> Axes:
    """Each policy's mean over time, and a dotted line for a settled fleet's, which repeats with any clock."""
    ax = get_axes(ax)
    for (legend, (means, steady)), colour in zip(curves.items(), COLOURS, strict=False):
        ax.plot(times, means, color=colour, linewidth=1.5, label=legend)
        ax.plot(times, np.resize(steady, len(times)), color=colour, linestyle=":", linewidth=0.8)
    ax.set_title(plain_text(textwrap.shorten(f"A fleet's response to starting from {origin}", 80)))
    ax.set(xlabel="step" if unit is None else plain_text(units(unit)), ylabel=plain_text(label))
    ax.margins(x=0, y=0.2)
    ax.legend(fontsize="small")
    return ax


def plot_frontier(
    curves: Mapping[str, Sequence[tuple[float, float]]], label: str, timed: bool, unit: str | None, ax: Axes | None
) -> Axes:
    """Points are (criterion, gain): up and to the left is better. What never mixes is named in the legend."""
    ax = get_axes(ax)
    for name, points in curves.items():
        if points:
            values, gains = zip(*points, strict=True)
            legend, form, style = FRONTIERS[name]
            if min(values) == math.inf:
                legend += " (never mixes)"
            ax.plot(values, gains, form, label=legend, **style)
    if timed and min(value for value, _ in curves["frontier"]) > 0:
        ax.set_xscale("log")
        ax.xaxis.set_major_formatter("{x:g}")
        ax.xaxis.set_minor_formatter(lambda x, _: f"{x:g}" if f"{x:g}"[0] in "235" else "")
    if timed or unit is not None:
        label += f" ({units(unit) if timed else per(unit)})"
    ax.set(
        xlabel=plain_text(label), ylabel=plain_text(f"gain (reward per {unit or 'step'})"), title="Gain against mixing"
    )
    ax.legend(fontsize="small")
    return ax


def plot_recovery(
    curves: Mapping[str, tuple[str, float, Floats]], steps: int, bounds: Sequence[float], label: str, ax: Axes | None
) -> Axes:
    """The name, cost and means of each of the `RESTARTS`, a line at each finite bound, and `steps` shaded."""
    ax = get_axes(ax)
    for kind, (name, cost, means) in curves.items():
        colour, width = RESTARTS[kind]
        legend = name if kind == "usual" else f"{name}: extra cost {cost:.3g}"
        ax.plot(means, color=colour, linewidth=width, label=legend)
    for bound in filter(math.isfinite, bounds):
        ax.axhline(bound, color="black", linestyle="--", linewidth=0.9, label=f"limit: {bound:g}")
    ax.axvspan(0, steps, color="tab:blue", alpha=0.07, linewidth=0, label=f"until the hand-over at {steps}")
    ax.set(xlabel="steps since the shock", ylabel=plain_text(label), xlim=(0, len(means) - 1))
    ax.set_title("The fleet's recovery")
    low, high = ax.get_ylim()
    ax.set_ylim(low, high + 0.25 * (high - low))  # room for the legend
    ax.legend(fontsize="small", loc="upper right", ncols=2)
    return ax
