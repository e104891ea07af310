"""Labels as the values that a file can hold: None, booleans, numbers, strings, and tuples of these."""

from collections.abc import Hashable
from enum import Enum
from typing import Any

import numpy as np

from stablemix.errors import ModelError
from stablemix.mdp import Labels


def portable_labels(labels: Labels) -> Labels:
    """The labels as plain values. If that makes some alike, all become text that ends in their position.

    >>> portable_labels([(1, "a"), None, 2j])
    ((1, 'a'), None, '2j')
    >>> portable_labels(["2j", 2j])
    ('2j #0', '2j #1')
    """
    if isinstance(labels, range):
        return labels
    plain = tuple(map(_portable, labels))
    return plain if len(set(plain)) == len(plain) else tuple(f"{label} #{i}" for i, label in enumerate(plain))


def _portable(label: Any) -> Hashable:
    """An equal plain value if there is one (a named tuple, an IntEnum), and otherwise the label's text."""
    if label is None or type(label) in (bool, int, float, str):
        return label
    if isinstance(label, tuple):
        return tuple(map(_portable, label))
    if isinstance(label, np.bool_ | np.integer):
        return label.item()
    if isinstance(label, Enum) and label == label.value:
        return _portable(label.value)
    return next((kind(label) for kind in (int, float) if isinstance(label, kind)), str(label))


def label_from_json(value: Any) -> Hashable:
    """JSON has lists where labels have tuples."""
    if isinstance(value, dict):
        raise ModelError(f"{value!r} is not a label.")
    return tuple(map(label_from_json, value)) if isinstance(value, list) else value
