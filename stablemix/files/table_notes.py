"""Notes above a transition table, for what its rows cannot say. Each reads `# stablemix KEY: JSON`."""

import re
from collections.abc import Hashable, Iterable
from typing import NamedTuple

from stablemix.errors import ModelError
from stablemix.files.archive import check_version
from stablemix.files.cells import json_cell, parse_json_label

TABLE_VERSION = 1
_NOTE = re.compile(r"#\s*stablemix (\w+):(.*)")


class Notes(NamedTuple):
    json_states: bool = False  # the state cells are JSON
    json_actions: tuple[Hashable, ...] = ()  # the action cells are JSON, and this is their order
    reachable_only: bool = False


def note_lines(notes: Notes) -> list[str]:
    """No lines at all for a model that needs none, so that other programs can read its table."""
    needed = {key: value for key, value in notes._asdict().items() if value}
    stated = {"version": TABLE_VERSION, **needed} if needed else {}
    return [f"# stablemix {key}: {json_cell(value)}" for key, value in stated.items()]


def parse_notes(comments: Iterable[tuple[int, str]]) -> Notes:
    stated: dict = {}
    for line, comment in comments:
        if not (match := _NOTE.match(comment)):
            continue
        key, value = match[1], parse_json_label(match[2], line)
        if key == "version":
            check_version(value, TABLE_VERSION)
        elif key in Notes._fields and type(value) is type(Notes._field_defaults[key]):
            stated[key] = value
        else:
            raise ModelError(
                f"Line {line}: the note {comment[:60]!r} is not understood. "
                "The notes are json_states and reachable_only (true or false), and json_actions (a list)."
            )
    return Notes(**stated)
