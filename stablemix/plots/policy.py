"""Plot a policy beside the optimum's. States that are tuples get an axis for their parts."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from stablemix.arrays import Bools, Floats
from stablemix.plots.canvas import get_axes, plain_text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis

MOST_CELLS = 400  # along one axis: more would be thinner than a pixel
NOTICEABLE = 0.005  # a change in probability


class Policies(NamedTuple):
    """A plan's table and the optimum's, the available pairs, the plan's steady law, and the labels."""

    plan: Floats
    optimum: Floats
    mask: Bools
    law: Floats
    states: Sequence[Any]
    actions: Sequence[Hashable]

    @property
    def change(self) -> Floats:
        return np.abs(self.plan - self.optimum).sum(axis=1) / 2


def plot_policy(policies: Policies, ax: Axes | None) -> Axes:
    ax = get_axes(ax, (9, 3.5))
    ax.set_facecolor("lightgrey")
    parts = _parts(policies.states)
    if parts is None:
        _draw_by_state(ax, policies)
    else:
        _draw_on_grid(ax, policies, *parts)
    return ax


class Part(NamedTuple):
    """Each state's place along an axis, the axis's labels, and its name."""

    places: list[int]
    labels: list[Any]
    name: str


def _part(values: list[Any], name: str) -> Part:
    labels = list(dict.fromkeys(values))
    with suppress(TypeError):  # labels of mixed types keep their order
        labels = sorted(labels)
    place = {label: k for k, label in enumerate(labels)}
    return Part([place[value] for value in values], labels, name)


def _parts(states: Sequence[Any]) -> tuple[Part, Part] | None:
    """The tuples' part with the most values, and all their other parts. None unless they make a grid that fits."""
    size = len(states[0]) if isinstance(states[0], tuple) else 0
    if size < 2 or not all(isinstance(state, tuple) and len(state) == size for state in states):
        return None
    widest = max(range(size), key=lambda k: len({state[k] for state in states}))
    others = [k for k in range(size) if k != widest]
    rests = [state[others[0]] if size == 2 else tuple(state[k] for k in others) for state in states]
    across = _part([state[widest] for state in states], f"state[{widest}]")
    up = _part(rests, ", ".join(f"state[{k}]" for k in others))
    return (across, up) if max(len(across.labels), len(up.labels)) <= MOST_CELLS else None


def _draw_on_grid(ax: Axes, policies: Policies, across: Part, up: Part) -> None:
    """With two actions, the second's probability. With more, the likeliest action."""
    actions, grid = policies.actions, np.full((len(up.labels), len(across.labels)), np.nan)
    style: dict[str, Any] = {"aspect": "auto", "interpolation": "nearest", "origin": "lower"}
    if len(actions) <= 2:
        grid[up.places, across.places] = policies.plan[:, -1]
        image = ax.imshow(grid, cmap="Blues", vmin=0, vmax=1, **style)
        ax.figure.colorbar(image, ax=ax, label=plain_text(f"probability of {str(actions[-1])[:24]}"))
    else:
        grid[up.places, across.places] = policies.plan.argmax(axis=1)
        image = ax.imshow(grid, cmap="viridis", vmin=-0.5, vmax=len(actions) - 0.5, **style)
        _label(ax.figure.colorbar(image, ax=ax, label="likeliest action").ax.yaxis, actions, 12)
    changed = np.flatnonzero(policies.change >= NOTICEABLE)
    size = min(4, 150 / len(up.labels), 400 / len(across.labels))
    ax.plot(np.take(across.places, changed), np.take(up.places, changed), "o", color="tab:red", markersize=size, mew=0)
    _label(ax.xaxis, across.labels, 20)
    _label(ax.yaxis, up.labels, 12)
    ax.set(xlabel=across.name, ylabel=up.name, title="The policy; red dots mark where it differs from the optimum")


def _draw_by_state(ax: Axes, policies: Policies) -> None:
    """Each action's probability. A large model shows the states that are changed the most, and then the busiest."""
    shown = np.sort(np.lexsort((-policies.law, -policies.change.round(2)))[:MOST_CELLS])
    table = np.ma.masked_where(~policies.mask[shown], policies.plan[shown]).T
    image = ax.imshow(table, cmap="Blues", vmin=0, vmax=1, aspect="auto", interpolation="nearest")
    ax.figure.colorbar(image, ax=ax, label="probability")
    ax.plot(policies.optimum[shown].argmax(axis=1), ".", color="tab:red", markersize=4)
    _label(ax.xaxis, [policies.states[s] for s in shown], 30)
    _label(ax.yaxis, policies.actions, 20)
    ax.tick_params(axis="x", labelrotation=90)
    which = "state" if len(shown) == len(policies.states) else f"state (the {len(shown)} most changed or busiest)"
    ax.set(xlabel=which, ylabel="action", title="The policy; red dots mark the optimum's action")


def _label(axis: Axis, labels: Sequence[Hashable], most: int) -> None:
    ticks = range(0, len(labels), math.ceil(len(labels) / most))
    axis.set_ticks(ticks, [plain_text(str(labels[k])[:24]) for k in ticks], fontsize="x-small")
