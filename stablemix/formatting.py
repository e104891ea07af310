"""Figures as text, with no digit that they do not support."""

import html
import math
import textwrap
from collections.abc import Sequence

COUNTABLE = ("step", "millisecond", "second", "minute", "hour", "shift", "day", "week", "month", "quarter", "year")
WIDTH = 110  # columns of a wide terminal


def format_slem(value: float, error: float = 0.0) -> str:
    """Four decimals, more where the gap 1 − value needs them, and fewer where the error forbids them.

    >>> format_slem(0.81234567), format_slem(0.9999876), format_slem(0.81234567, 0.004), format_slem(0.005, 0.02)
    ('0.8123', '0.999988', '0.81 +/- 0.004', '0.0 +/- 0.02')
    """
    wanted = min(14, max(4, 1 - math.floor(math.log10(1 - value)))) if value < 1 - 1e-13 else 4
    supported = max(1, math.floor(-math.log10(2 * error))) if error > 0 else wanted
    return f"{value:.{wanted}f}" if supported >= wanted else f"{value:.{supported}f} +/- {error:.1g}"


def format_steps(steps: int | float) -> str:
    """A time, which keeps the mark of a lower bound.

    >>> format_steps(41), format_steps(14.2014), format_steps(16890.4), format_steps(math.inf)
    ('41', '14.2', '16890', 'never')
    """
    if steps == math.inf:
        return "never"
    mark = ">=" if repr(steps).startswith(">=") else ""
    return mark + (f"{steps:.0f}" if 1000 <= steps < 10**12 else f"{steps:.4g}")


def units(unit: str | None) -> str:
    """A model's unit of time in the plural. A name that may be a symbol stays as it is.

    >>> units(None), units("day"), units("min")
    ('steps', 'days', 'min')
    """
    name = unit or "step"
    return f"{name}s" if name in COUNTABLE else name


def per(unit: str | None) -> str:
    """The words after a gain.

    >>> per(None), per("hour")
    ('a step', 'per hour')
    """
    return "a step" if unit is None else f"per {unit}"


def format_duration(time: float, unit: str | None) -> str:
    """A finite time with its unit.

    >>> format_duration(1, None), format_duration(12.345, "minute")
    ('1 step', '12.35 minutes')
    """
    return f"{format_steps(time)} {(unit or 'step') if time == 1 else units(unit)}"


def wrapped(sentence: str) -> str:
    """A line of a printout, broken to fit a wide terminal, with the rest indented."""
    return textwrap.fill(sentence, WIDTH, subsequent_indent="  ")


def format_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """Aligned columns: the first to the left, the others to the right."""
    lines = [header, *rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join("  ".join([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])]) for line in lines)


def html_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    """The same table for a notebook. Every cell is escaped, so users' labels stay text.

    >>> html_table(["a"], [["<b>"]])
    '<table><thead><tr><th>a</th></tr></thead><tbody><tr><td>&lt;b&gt;</td></tr></tbody></table>'
    """

    def line(cells: Sequence[str], tag: str) -> str:
        return "<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in cells) + "</tr>"

    body = "".join(line(row, "td") for row in rows)
    return f"<table><thead>{line(header, 'th')}</thead><tbody>{body}</tbody></table>"
