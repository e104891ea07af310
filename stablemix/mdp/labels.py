"""Users' names for states and actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from functools import cached_property
from itertools import chain
from numbers import Real

import numpy as np

from stablemix.arrays import Ints, Labels
from stablemix.errors import ModelError


def as_labels(labels: Iterable[object] | None, count: int | None, name: str) -> Labels:
    """`count` distinct labels, or any number of them: a range, by default from 0, or a tuple of plain Python values."""
    if labels is None:
        return range(count or 0)
    if isinstance(labels, set | frozenset) or not isinstance(labels, Iterable):
        raise ModelError(f"{name}= must list the labels in order, but its type is {type(labels).__name__}.")
    result = labels if isinstance(labels, range) else tuple(map(plain_label, labels))
    if count is not None and len(result) != count:
        raise ModelError(f"The model has {count} {name}, but {name}= gives {len(result)} labels.")
    if isinstance(result, range) or not result:
        return result
    try:
        label, repeats = Counter(result).most_common(1)[0]
    except TypeError as error:
        raise ModelError(f"The labels in {name}= must be hashable: {error}.") from error
    if repeats > 1:
        raise ModelError(f"The label {label!r} stands {repeats} times in {name}=.")
    return result


def plain_label(label: object) -> Hashable:
    """NumPy's scalars as Python's, and lists and arrays as tuples."""
    if isinstance(label, np.generic | np.ndarray):
        label = label.tolist()
    if type(label) is list or type(label) is tuple:  # a named tuple stays as it is
        return tuple(map(plain_label, label))
    return label


def coded(columns: Sequence[Labels], first: Iterable[Hashable] = ()) -> tuple[Labels, list[Ints]]:
    """The labels that some columns share, as they first appear after `first`, and each entry's position among them."""
    labels = tuple(dict.fromkeys(chain(first, *columns)))
    position = {label: place for place, label in enumerate(labels)}
    return labels, [np.array([position[label] for label in column], dtype=int) for column in columns]


class LabelIndex:
    """Finds labels in constant time. An integer counts as a position only if no label is a number."""

    def __init__(self, labels: Labels, name: str) -> None:
        self.labels, self.name = labels, name

    @cached_property
    def _places(self) -> dict[Hashable, int]:
        return {label: place for place, label in enumerate(self.labels)}

    @cached_property
    def _has_numbers(self) -> bool:
        return any(isinstance(label, Real) for label in self.labels)

    def find(self, label: object) -> int | None:
        """Where this very label stands, or None."""
        label = plain_label(label)
        if isinstance(self.labels, range) and type(label) is int:
            return self.labels.index(label) if label in self.labels else None
        try:
            return self._places.get(label)
        except TypeError:  # what cannot be hashed is no label
            return None

    def position(self, label: object) -> int:
        place = self.find(label)
        if place is not None:
            return place
        label = plain_label(label)
        if type(label) is int and 0 <= label < len(self.labels) and not self._has_numbers:
            return label
        raise ModelError(f"The model has no {self.name} {label!r}. Its {self.name}s are {listing(self.labels)}.")


def name_pair(states: Labels, actions: Labels, pair: int | np.integer) -> str:
    """The start of a message about the pair s*A + a."""
    s, a = divmod(int(pair), len(actions))
    return f"State {states[s]!r}, action {actions[a]!r}"


def listing(labels: Labels, most: int = 6) -> str:
    """The first few labels, for a message.

    >>> listing(range(100), most=3)
    '0, 1, 2, ... (100 in all)'
    """
    shown = ", ".join(map(repr, labels[:most]))
    return shown if len(labels) <= most else f"{shown}, ... ({len(labels):,} in all)"
