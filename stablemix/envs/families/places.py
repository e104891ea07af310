"""Models of moving about: on a map, and on a graph."""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from stablemix.arrays import Floats
from stablemix.envs.families.assembly import from_outcomes, side_by_side
from stablemix.errors import ModelError
from stablemix.mdp import MDP, check_size
from stablemix.parameters import number, whole

WAREHOUSE = "S...#... .##.#.#. ....X... .#.##.#. .#....X. ...#...G"
HEADINGS = {"up": (-1, 0), "right": (0, 1), "down": (1, 0), "left": (0, -1)}


def grid_world(
    text_map: str | Sequence[str] = WAREHOUSE, slip: float = 0.1, goal_reward: float = 1.0, pit_cost: float = 1.0
) -> MDP:
    """Cross a slippery map to a goal, again and again.

    The map is a list of rows, or one string with white space between the rows, of "." (floor), "#" (wall),
    "S" (start), "G" (goal) and "X" (pit). The state is (row, column). A move veers to each side with probability
    slip / 2, and one into a wall or off the map goes nowhere. A step into a goal earns `goal_reward` and one into a
    pit costs `pit_cost`; both lead straight to a start, so these cells are never occupied.
    """
    cells, slip = _cells(text_map), number("slip", slip, 0, 1)
    open_cells = np.argwhere(cells != "#")
    check_size(len(open_cells), len(HEADINGS))
    here, kind = np.arange(len(open_cells)), cells[cells != "#"]
    position = np.full(np.add(cells.shape, 2), -1)  # with a border of walls
    position[1:-1, 1:-1][cells != "#"] = here
    ahead = side_by_side(*(position[tuple((open_cells + 1 + heading).T)] for heading in HEADINGS.values()))
    ahead = np.where(ahead < 0, here[:, None], ahead)
    following = side_by_side(ahead, np.roll(ahead, 1, axis=1), np.roll(ahead, -1, axis=1))
    probability = np.array([1 - slip, slip / 2, slip / 2])
    prize = number("goal_reward", goal_reward) * (kind == "G") - number("pit_cost", pit_cost) * (kind == "X")
    starts = (kind == "S") / np.count_nonzero(kind == "S")
    episodic = from_outcomes(
        following, probability, prize[following] @ probability, initial=starts, states=open_cells, actions=HEADINGS
    )
    return episodic.continuing(np.flatnonzero(np.isin(kind, ["G", "X"])))


def _cells(text_map: str | Sequence[str]) -> NDArray[np.str_]:
    rows = text_map.split() if isinstance(text_map, str) else text_map
    if not isinstance(rows, Sequence) or not all(isinstance(row, str) for row in rows):
        raise ModelError(f"text_map must be a string or a list of strings, not {text_map!r}.")
    for k, row in enumerate(rows):
        if len(row) != len(rows[0]):
            raise ModelError(f"Row {k} of text_map has {len(row)} cells, but row 0 has {len(rows[0])}.")
        if strange := set(row) - set(".#SGX"):
            raise ModelError(f"Row {k} of text_map holds {min(strange)!r}, but a cell is one of . # S G X.")
    if not any("S" in row for row in rows):
        raise ModelError("text_map needs a start, marked S.")
    return np.array([list(row) for row in rows])


def draw_grid(parameters: Mapping[str, Any], state: Any) -> str:
    """The map, with @ for the agent."""
    cells = _cells(parameters["text_map"])
    cells[state] = "@"
    return "".join("".join(row) + "\n" for row in cells)


def patrol(
    size: int = 6,
    edges: Iterable[tuple[Hashable, Hashable]] | None = None,
    values: Mapping[Hashable, float] | None = None,
    slip: float = 0.0,
) -> MDP:
    """Walk a graph whose nodes are worth a visit.

    The graph has the undirected `edges`, or else is a `size` × `size` grid of streets. The state is the node. The
    actions are "stay", which pays nothing, and "neighbour k", which fails with probability `slip` and otherwise
    moves to the node's k-th neighbour and earns that node's value. Nodes are in sorted order, if they have one.
    Without `values` the values rise evenly from 1 at the first node to 2 at the last; with it, the rest are worth 0.
    """
    neighbours, slip = _neighbours(_streets(size) if edges is None else edges), number("slip", slip, 0, 1)
    nodes = list(neighbours)
    with suppress(TypeError):
        nodes = sorted(nodes)  # type: ignore[type-var]
    position, n_actions = {node: s for s, node in enumerate(nodes)}, 1 + max(map(len, neighbours.values()))
    check_size(len(nodes), n_actions)
    here = np.arange(len(nodes))[:, None]
    goal = np.repeat(here, n_actions, axis=1)
    for s, node in enumerate(nodes):
        goal[s, 1 : 1 + len(neighbours[node])] = sorted(position[other] for other in neighbours[node])
    worth = np.linspace(1, 2, len(nodes)) if values is None else _worth(values, position)
    return from_outcomes(
        side_by_side(goal, here),
        [1 - slip, slip],
        (1 - slip) * worth[goal] * (goal != here),
        mask=(goal != here) | (np.arange(n_actions) == 0),
        states=nodes,
        actions=["stay", *(f"neighbour {k}" for k in range(1, n_actions))],
    )


def _streets(size: int) -> Sequence[tuple[Hashable, Hashable]]:
    size = whole("size", size, 2)
    check_size(size**2, 5)
    blocks = [(line, k) for line in range(size) for k in range(size - 1)]
    return [((line, k), (line, k + 1)) for line, k in blocks] + [((k, line), (k + 1, line)) for line, k in blocks]


def _neighbours(edges: Iterable[tuple[Hashable, Hashable]]) -> dict[Hashable, set[Hashable]]:
    neighbours: dict[Hashable, set[Hashable]] = {}
    try:
        for one, other in edges:
            neighbours.setdefault(one, set()).update({other} - {one})
            neighbours.setdefault(other, set()).update({one} - {other})
    except (TypeError, ValueError) as error:
        raise ModelError(f"edges must be pairs of hashable nodes: {error}.") from error
    if not neighbours:
        raise ModelError("edges is empty, but a graph needs at least one.")
    return neighbours


def _worth(values: Mapping[Hashable, float], position: Mapping[Hashable, int]) -> Floats:
    if not isinstance(values, Mapping):
        raise ModelError(f"values must be a dict from nodes to numbers, not {type(values).__name__}.")
    worth = np.zeros(len(position))
    for node, value in values.items():
        if node not in position:
            raise ModelError(f"values names the node {node!r}, which is on no edge.")
        worth[position[node]] = number(f"values[{node!r}]", value)
    return worth
