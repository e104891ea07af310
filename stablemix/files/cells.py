"""Labels as a file holds them: turn the text of cells into labels, and labels into cells that read back the same."""

import json
import re
import unicodedata
from collections.abc import Hashable, Sequence
from enum import Enum

import numpy as np

from stablemix.errors import ModelError
from stablemix.mdp.labels import Labels, plain_label

# 007 is a name, since it may differ from 07, and 1.000 may be a thousand. 7.0 and 7.0e+00 are floats' ways to say 7.
_INTEGER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:[.,](?!000$)0+)?")
_EXPONENT_FORM = re.compile(r"-?[0-9]\.[0-9]+[eE]\+(?:0[0-9]|1[0-4])")
# A spreadsheet that expects semicolons or tabs starts new cells in the middle of ours.
_FORMULA_START = re.compile(r'^(?=\s*[=+\-@＝＋－＠])|(?<=[;\t\r\n])(?=[\s"]*[=+\-@＝＋－＠])')
_NEGATIVE_NUMBER = re.compile(r"-[0-9]+(\.[0-9]+)?(e[+-]?[0-9]+)?")


def defused(text: str) -> str:
    """The text, with an apostrophe wherever a spreadsheet could start a formula.

    >>> print(defused("=1+1"), defused("a;@b"), defused("-2.5"), defused("a-b"))
    '=1+1 a;'@b -2.5 a-b
    """
    return text if _NEGATIVE_NUMBER.fullmatch(text) else _FORMULA_START.sub("'", text)


def portable_labels(labels: Labels) -> Labels:
    """The labels as plain values. If that makes some alike, all become text that ends in their position.

    >>> portable_labels([(1, "a"), None, 2j])
    ((1, 'a'), None, '2j')
    >>> portable_labels(["2j", 2j])
    ('2j #0', '2j #1')
    """
    if isinstance(labels, range):
        return labels
    plain = tuple(map(portable_label, labels))
    return plain if len(set(plain)) == len(plain) else tuple(f"{label} #{i}" for i, label in enumerate(plain))


def portable_label(label: object) -> Hashable:
    """An equal plain value if there is one (a named tuple, an IntEnum), and otherwise the label's text."""
    if label is None or type(label) in (bool, int, float, str):
        return label
    if isinstance(label, tuple):
        return tuple(map(portable_label, label))
    if isinstance(label, np.bool_ | np.integer):
        return label.item()
    if isinstance(label, Enum) and label == label.value:
        return portable_label(label.value)
    if isinstance(label, int):
        return int(label)
    return float(label) if isinstance(label, float) else str(label)


def parse_json_label(text: str, line: int) -> Hashable:
    try:
        label = plain_label(json.loads(text))
        hash(label)  # an object is no label
        return label
    except (TypeError, ValueError, RecursionError):
        raise ModelError(
            f'Line {line}: {text[:40]!r} is not a label in JSON, such as "low" or [1, 2], as this table\'s notes ask.'
        ) from None


def _integer(text: str) -> int | None:
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    return int(float(text)) if _EXPONENT_FORM.fullmatch(text) and float(text).is_integer() else None


def text_labels(texts: Sequence[str]) -> Labels:
    """Each text's label: an integer if all are integers, and otherwise a name."""
    integers = []
    for text in texts:
        if (integer := _integer(text)) is None:
            return [unicodedata.normalize("NFC", text) for text in texts]  # é has two encodings
        integers.append(integer)
    return integers


def in_order(labels: Labels) -> Labels:
    """The distinct labels: sorted if all are integers, and otherwise as they first appear."""
    distinct = tuple(dict.fromkeys(labels))
    ids = sorted(label for label in distinct if type(label) is int)
    if len(ids) < len(distinct):
        return distinct
    return range(ids[0], ids[-1] + 1) if ids[-1] - ids[0] + 1 == len(ids) else tuple(ids)


def reads_back_plainly(labels: Labels, appearing: Sequence[int]) -> bool:
    """Whether the labels, first seen in this order, survive as bare text with their types and their order."""
    texts = [str(labels[place]) for place in appearing]
    return (
        all(type(label) in (int, str) for label in labels)
        and all(text and text.isprintable() and text == text.strip() == defused(text) for text in texts)
        and list(in_order(text_labels(texts))) == list(labels)
    )


def json_cell(label: Hashable) -> str:
    """JSON text that needs no defusing.

    >>> print(json_cell("=1;@"), json_cell((1, None)), json_cell(-2))
    "=1\\u003b@" [1, null] -2
    """
    text = json.dumps(label, ensure_ascii=False).replace(";", r"\u003b")
    return "-1e999" if text == "-Infinity" else text
