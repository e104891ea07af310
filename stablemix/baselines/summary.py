"""Rows gathered over seeds, and those summaries as text."""

import math
import statistics
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from stablemix.formatting import format_slem, format_steps

Row = dict[str, Any]

ANSWER = ("gain", "loss", "budget", "recovery cost", "mixing time", "mean mixing time")
HEADER = ("method", *ANSWER, "SLEM", "bound", "measured rate", "given", "runs", "seconds", "steps")
AVERAGED = ("gain", "gain_loss", "budget", "recovery_cost", "slem", "bound", "rate", "seconds", "steps")
UNBOUNDED = ("mixing_time", "mean_mixing_time")  # infinite for a policy that never mixes
ROUNDING = 1e-12  # seeds that differ by less have found the same policy


def mean_interval(values: Sequence[float]) -> tuple[float | None, float | None]:
    """The mean, and half the width of its 95% Student interval.

    >>> mean_interval([]), mean_interval([2.0]), round(mean_interval([1.0, 2.0, 3.0])[1], 3)
    ((None, None), (2.0, None), 2.484)
    """
    from scipy.special import stdtrit

    if len(values) < 2:
        return next(iter(values), None), None
    margin = stdtrit(len(values) - 1, 0.975) * statistics.stdev(values) / math.sqrt(len(values))
    return statistics.mean(values), float(margin)


def name_of(row: Row) -> str:
    return f"{row['method']} ({row['policy']})" if row["policy"] else row["method"]


def by_policy(rows: Iterable[Row]) -> list[list[Row]]:
    """The rows of each method and policy, without those that failed."""
    groups = defaultdict(list)
    for row in rows:
        if row["error"] is None:
            groups[row["method"], row["policy"]].append(row)
    return list(groups.values())


def summarise(runs: Sequence[Row]) -> Row:
    """Means with margins. A mixing time may be infinite, so it has its median and range instead."""
    summary = {column: runs[0][column] for column in ("method", "policy", "given")} | {"runs": len(runs)}
    for column in AVERAGED:
        known = [run[column] for run in runs if run[column] is not None]
        summary[column], summary[f"{column}_margin"] = mean_interval(known)
    for column in UNBOUNDED:
        times = [run[column] for run in runs]
        summary[column] = statistics.median(times)
        summary[f"{column}_is_exact"] = all(run[f"{column}_is_exact"] for run in runs)
        summary[f"{column}_least"], summary[f"{column}_most"] = min(times), max(times)
    return summary | {
        "slem_error": max(run["slem_error"] for run in runs),
        "rates_resolved": sum(run["rate"] is not None for run in runs),
    }


def format_loss(loss: float, optimal_gain: float) -> str:
    """In the reward's units, and as a share of the optimal gain unless that is 0.

    >>> format_loss(0.05, -2.5), format_loss(1e-15, 2.5), format_loss(0.05, 0)
    ('0.05 (2.0%)', '0', '0.05')
    """
    if loss <= ROUNDING * abs(optimal_gain):
        return "0"
    return f"{loss:.3g} ({loss / abs(optimal_gain):.1%})" if optimal_gain else f"{loss:.3g}"


def cells(summary: Row, optimal_gain: float) -> list[str]:
    """The texts under `HEADER`."""
    rate = _with_margin(summary, "rate", ".4f")
    if 0 < summary["rates_resolved"] < summary["runs"]:
        rate += f" ({summary['rates_resolved']} of {summary['runs']})"
    return [
        name_of(summary),
        _with_margin(summary, "gain", ".5g"),
        format_loss(summary["gain_loss"], optimal_gain),
        "-" if summary["budget"] is None else format_loss(summary["budget"], optimal_gain),
        _with_margin(summary, "recovery_cost", ".3g"),
        *(_time(summary, column) for column in UNBOUNDED),
        _modulus(summary, "slem", summary["slem_error"]),
        _modulus(summary, "bound", 0.0),
        rate,
        summary["given"],
        str(summary["runs"]),
        "-" if summary["seconds"] is None else f"{summary['seconds']:.2f}",
        "-" if summary["steps"] is None else f"{summary['steps']:,.0f}",
    ]


def _with_margin(summary: Row, column: str, style: str) -> str:
    mean, margin = summary[column], summary[f"{column}_margin"]
    if mean is None:
        return "-"
    return f"{mean:{style}}" + (f" +/- {margin:.2g}" if (margin or 0) > ROUNDING * abs(mean) else "")


def _modulus(summary: Row, column: str, error: float) -> str:
    """The margin over seeds, or the numerical error where that is larger."""
    if (summary[f"{column}_margin"] or 0) > max(error, ROUNDING):
        return _with_margin(summary, column, ".4f")
    return format_slem(summary[column], error)


def _time(summary: Row, column: str) -> str:
    median, least, most = (format_steps(summary[f"{column}{end}"]) for end in ("", "_least", "_most"))
    text = median if least == most else f"{median} ({least} to {most})"
    return text if summary[f"{column}_is_exact"] else f">= {text}"
