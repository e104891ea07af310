"""Turn the text of a table's cells into labels, and labels into cells that read back the same."""

import json
import re
import unicodedata
from collections.abc import Hashable, Sequence

import numpy as np

from stablemix.arrays import Ints
from stablemix.errors import ModelError
from stablemix.files.export import defused
from stablemix.files.portable import label_from_json
from stablemix.files.sheet import Sheet
from stablemix.mdp import Labels

# 007 is a name, since it may differ from 07, and 1.000 may be a thousand. 7.0 and 7.0e+00 are floats' ways to say 7.
_INTEGER = re.compile(r"([+-]?(?:0|[1-9][0-9]{0,99}))(?:[.,](?!000$)0+)?")
_EXPONENT_FORM = re.compile(r"-?[0-9]\.[0-9]+[eE]\+(?:0[0-9]|1[0-4])")


def _integer(text: str) -> int | None:
    if match := _INTEGER.fullmatch(text):
        return int(match[1])
    return int(float(text)) if _EXPONENT_FORM.fullmatch(text) and float(text).is_integer() else None


def _plain_labels(texts: Sequence[str]) -> tuple[Sequence[Hashable], Labels]:
    """Each text's label, and the distinct labels: sorted integers if all are integers, and otherwise names."""
    integers = []
    for text in texts:
        if (integer := _integer(text)) is None:
            names = [unicodedata.normalize("NFC", text) for text in texts]  # é has two encodings
            return names, tuple(dict.fromkeys(names))
        integers.append(integer)
    ids = sorted(set(integers))
    return integers, range(ids[0], ids[-1] + 1) if ids[-1] - ids[0] + 1 == len(ids) else tuple(ids)


def parse_json_label(text: str, line: int) -> Hashable:
    try:
        return label_from_json(json.loads(text))
    except (ValueError, RecursionError):
        raise ModelError(
            f'Line {line}: {text[:40]!r} is not a label in JSON, such as "low" or [1, 2], as this table\'s notes ask.'
        ) from None


def label_columns(
    sheet: Sheet, names: Sequence[str], as_json: bool = False, first: Sequence[Hashable] = ()
) -> tuple[Labels, list[Ints]]:
    """The labels that some columns share, and for each column the position of every row's label among them.

    Names and JSON labels are in order of first appearance, column by column, after any JSON labels in `first`.
    """
    columns = [sheet.text[name] for name in names]
    texts = list(dict.fromkeys(text for column in columns for text in column.texts))
    if as_json:
        line_of: dict[str, int] = {}
        for column in reversed(columns):
            line_of.update(zip(column.texts, sheet.lines[np.unique(column.codes, return_index=True)[1]], strict=True))
        meanings: Sequence[Hashable] = [parse_json_label(text, line_of[text]) for text in texts]
        labels: Labels = tuple(dict.fromkeys([*first, *meanings]))
    else:
        meanings, labels = _plain_labels(texts)
    place_of_label = {label: place for place, label in enumerate(labels)}
    place_of_text = dict(zip(texts, map(place_of_label.__getitem__, meanings), strict=True))
    return labels, [np.array([place_of_text[text] for text in column.texts])[column.codes] for column in columns]


def reads_back_plainly(labels: Labels, appearing: Sequence[int]) -> bool:
    """Whether the labels, first seen in this order, survive as bare text with their types and their order."""
    texts = [str(labels[place]) for place in appearing]
    return (
        all(type(label) in (int, str) for label in labels)
        and all(text and text.isprintable() and text == text.strip() == defused(text) for text in texts)
        and list(_plain_labels(texts)[1]) == list(labels)
    )


def json_cell(label: Hashable) -> str:
    """JSON text that needs no defusing.

    >>> print(json_cell("=1;@"), json_cell((1, None)), json_cell(-2))
    "=1\\u003b@" [1, null] -2
    """
    text = json.dumps(label, ensure_ascii=False).replace(";", r"\u003b")
    return "-1e999" if text == "-Infinity" else text
