"""Users' names for states and actions."""

from collections import Counter
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from stablemix.errors import ModelError

Labels: TypeAlias = Sequence[Hashable]


def as_labels(labels: Iterable[Any] | None, count: int, name: str) -> Labels:
    """`count` distinct labels: a range, by default from 0, or a tuple of plain Python values."""
    if labels is None:
        return range(count)
    result = labels if isinstance(labels, range) else tuple(map(_plain, labels))
    if len(result) != count:
        raise ModelError(f"The model has {count} {name}, but {name}= gives {len(result)} labels.")
    if isinstance(result, tuple):
        try:
            label, repeats = Counter(result).most_common(1)[0]
        except TypeError as error:
            raise ModelError(f"The labels in {name}= must be hashable: {error}.") from error
        if repeats > 1:
            raise ModelError(f"The label {label!r} stands {repeats} times in {name}=.")
    return result


def _plain(label: Any) -> Hashable:
    if isinstance(label, np.generic | np.ndarray):
        label = label.tolist()
    return tuple(map(_plain, label)) if type(label) in (list, tuple) else label


def index_of(labels: Labels, label: Any, name: str) -> int:
    """Where `label` stands. An integer is a position only if the labels are not integers themselves."""
    label = _plain(label)
    if label in labels:
        return labels.index(label)
    if type(label) is int and 0 <= label < len(labels) and not isinstance(labels[0], int):
        return label
    raise ModelError(f"The model has no {name} {label!r}. Its {name}s are {listing(labels)}.")


def listing(labels: Labels, most: int = 6) -> str:
    """The first few labels, for a message.

    >>> listing(range(100), most=3)
    '0, 1, 2, ... (100 in all)'
    """
    shown = ", ".join(map(repr, labels[:most]))
    return shown if len(labels) <= most else f"{shown}, ... ({len(labels):,} in all)"
