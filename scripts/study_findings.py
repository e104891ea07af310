"""The study's tables and counts, one function for each question."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from statistics import geometric_mean, mean, median
from typing import Any

from stablemix import Comparison, evaluate
from stablemix.baselines.learners import LEARNERS
from stablemix.baselines.summary import Row, mean_interval, name_of
from stablemix.formatting import format_slem, format_steps
from stablemix.planning.stable_lp import DEFAULT_CAP
from stablemix.planning.surrogate import claims

Results = dict[str, Comparison]

FORMS = ("state", "lifted")
CRITERIA = ("slem", "mixing_time")
DEFAULT = "fast-mixing"
BY_SLEM = "fast-mixing by SLEM"
BY_TIME = "fast-mixing by time"
TIE = 0.01  # gaps and mixing times within this share of each other count as equal
LITTLE = 0.1  # an improvement below this share is next to nothing
STUCK = 0.9  # a learner is stuck below this share of the way from the uniform policy's gain to the optimum
FAR = 0.5  # between a measured rate and the SLEM
DECAY_GROUPS = ("optimal", "surrogate", "softmax", DEFAULT, BY_SLEM, "Stable-Baselines3")


def poster_label(form: str, delta: float) -> str:
    return f"poster {form} {delta}"


def row_of(result: Comparison, method: str) -> Row:
    return next(row for row in result.rows if row["method"] == method)


def is_sb3(row: Row) -> bool:
    return row["method"].split()[0] in LEARNERS


def loss(result: Comparison, row: Row) -> float:
    """The gain given up, as a share of |g*|."""
    best = row_of(result, "optimal")["gain"]
    return max(best - row["gain"], 0.0) / abs(best)


def speedup(row: Row, other: Row, criterion: str) -> float:
    """How many times as fast as the other a policy mixes: the ratio of the gaps, or of the mixing times."""
    ours, theirs = (1 - each["slem"] if criterion == "slem" else 1 / each[criterion] for each in (row, other))
    return ours / theirs if theirs else math.inf if ours else 1.0


def verdict(ratio: float) -> str:
    return "faster" if ratio > 1 + TIE else "slower" if ratio < 1 / (1 + TIE) else "same"


def typical(ratios: Iterable[float]) -> str:
    """The geometric mean of those that are neither 0 nor infinite."""
    finite = [ratio for ratio in ratios if 0 < ratio < math.inf]
    return f"{geometric_mean(finite):.2f}×" if finite else "-"


def mixing(row: Row) -> str:
    return f"{format_slem(row['slem'], row['slem_error'])}, {format_steps(row['mixing_time'])}"


def table(header: Sequence[str], rows: Iterable[Sequence[Any]]) -> str:
    lines = [header, ["---", *["---:"] * (len(header) - 1)], *rows]
    return "\n".join(f"| {' | '.join(map(str, line))} |" for line in lines)


def against_optimum(results: Results, method: str, criterion: str) -> list[float]:
    return [speedup(row_of(result, method), row_of(result, "optimal"), criterion) for result in results.values()]


def surrogate(results: Results, deltas: Sequence[float]) -> dict[str, Any]:
    lines, totals = [], {criterion: Counter() for criterion in CRITERIA}
    for form, delta in ((form, delta) for form in FORMS for delta in deltas):
        line = [form, delta]
        for criterion in CRITERIA:
            ratios = against_optimum(results, poster_label(form, delta), criterion)
            counts = Counter(map(verdict, ratios))
            totals[criterion] += counts
            line += [f"{counts['faster']} / {counts['same']} / {counts['slower']}", typical(ratios)]
        lines.append(
            [*line, f"{max(loss(each, row_of(each, poster_label(form, delta))) for each in results.values()):.1%}"]
        )
    header = ["form", "δ", "by gap", "gap against π\\*", "by mixing time", "speed against π\\*", "most gain lost"]
    return {"table": table(header, lines), "runs": len(lines) * len(results), **totals}


def bounds(results: Results, deltas: Sequence[float]) -> dict[str, Any]:
    cases = {name: [_claims(each, form, delta) for form in FORMS for delta in deltas] for name, each in results.items()}
    lines = [
        [
            name,
            *(f"{max(case[bound] for case in own):.2%}" for bound in ("poster", "centred")),
            f"{sum(case['holds'] for case in own)} of {len(own)}",
            f"{max(case['sigmas'][0] for case in own):.3f}",
            f"{own[0]['sigmas'][1]:.3f}",
        ]
        for name, own in cases.items()
    ]
    every = [case for own in cases.values() for case in own]
    header = [
        "family",
        "loss / poster's bound",
        "loss / centred bound",
        "σ₂ claim holds",
        "largest σ₂ of π†",
        "σ₂ of π\\*",
    ]
    return {
        "table": table(header, lines),
        "gain_holds": sum(case["poster"] <= 1 for case in every),
        "sigma_holds": sum(case["holds"] for case in every),
        **{bound: max(case[bound] for case in every) for bound in ("poster", "centred")},
    }


def _claims(result: Comparison, form: str, delta: float) -> dict[str, Any]:
    labels = poster_label(form, delta), "optimal"
    policy, optimum = (evaluate(result.mdp, result.policy(row_of(result, label))).core for label in labels)
    lost, promised = max(optimum.gain - policy.gain, 0.0), claims.gain_bounds(result.mdp.core, delta)
    sigmas = claims.sigma_inequality(policy, optimum)
    return {
        "poster": lost / promised.poster,
        "centred": lost / promised.centred,
        "sigmas": sigmas,
        "holds": sigmas.holds,
    }


def planners(results: Results) -> dict[str, Any]:
    shown = ("optimal", "surrogate", "stable-lp", DEFAULT, BY_SLEM, BY_TIME)
    by_family = [[name, *(mixing(row_of(result, method)) for method in shown)] for name, result in results.items()]
    overall = [
        [
            method,
            *(typical(against_optimum(results, method, criterion)) for criterion in (*CRITERIA, "mean_mixing_time")),
            sum(verdict(ratio) == "slower" for ratio in against_optimum(results, method, "mixing_time")),
            f"{mean(loss(result, row_of(result, method)) for result in results.values()):.1%}",
            f"{median(row_of(result, method)['seconds'] for result in results.values()):.2f}",
        ]
        for method in (*shown[1:], "softmax", "epsilon-greedy")
    ]
    header = [
        "method",
        "gap against π\\*",
        "speed against π\\*",
        "by the mean mixing time",
        "families slower than π\\*",
        "mean gain lost",
        "median seconds",
    ]
    return {
        "by_family": table(["family", *shown], by_family),
        "overall": table(header, overall),
        "gap": {method: typical(against_optimum(results, method, "slem")) for method in shown},
        "speed": {method: typical(against_optimum(results, method, "mixing_time")) for method in shown},
        "never": [name for name, result in results.items() if row_of(result, "optimal")["slem"] == 1],
    }


def progress(result: Comparison, row: Row) -> float:
    """The share of the way from the uniform policy's gain to the optimum."""
    best, uniform = (row_of(result, method)["gain"] for method in ("optimal", "uniform"))
    return (row["gain"] - uniform) / (best - uniform)


def place(result: Comparison, row: Row, criterion: str) -> str:
    """Behind: a point of the frontier is at least as good in both ways. Ahead: the policy beats a point so."""
    slack = 1e-6 * abs(row_of(result, "optimal")["gain"])
    pairs = [
        (point["gain"] - row["gain"], verdict(speedup(row, point, criterion)))
        for point in result.frontier(criterion).rows
    ]
    if any(richer <= slack and pace == "faster" for richer, pace in pairs):
        return "ahead"
    return "behind" if any(richer >= -slack and pace != "faster" for richer, pace in pairs) else "neither"


def within_budget(result: Comparison, row: Row) -> bool:
    return loss(result, row) <= result.settings["max_gain_loss"] + 1e-9


def learners(results: Results) -> dict[str, Any]:
    runs = [(result, row) for result in results.values() for row in result.rows if row["given"] == "samples"]
    names = dict.fromkeys(name_of(row) for _, row in runs)
    lines = [_learner_line(name, [run for run in runs if name_of(run[1]) == name]) for name in names]
    header = [
        "learner",
        "share of the way to g\\*",
        "within the budget",
        "their speed against the plan",
        "never mix",
        "median seconds",
    ]
    sb3 = [run for run in runs if is_sb3(run[1])]
    return {
        "table": table(header, lines),
        "best": table(
            ["family", "π\\*", DEFAULT, "fastest of SB3", "which", "learning: median", "learning: within the budget"],
            ([name, *_fastest(result)] for name, result in results.items()),
        ),
        "policies": len(sb3),
        "places": {criterion: Counter(place(*run, criterion) for run in sb3) for criterion in CRITERIA},
        "ahead": {
            criterion: [
                name
                for name, each in results.items()
                if any(place(each, row, criterion) == "ahead" for row in filter(is_sb3, each.rows))
            ]
            for criterion in CRITERIA
        },
        "stuck": [
            name
            for name, each in results.items()
            if median(progress(each, row) for row in filter(is_sb3, each.rows)) < STUCK
        ],
    }


def _learner_line(name: str, runs: list[tuple[Comparison, Row]]) -> list[Any]:
    seeds = dict.fromkeys(row["seed"] for _, row in runs)
    share, margin = mean_interval([mean(progress(*run) for run in runs if run[1]["seed"] == seed) for seed in seeds])
    fitting = [
        speedup(row, row_of(result, DEFAULT), "mixing_time") for result, row in runs if within_budget(result, row)
    ]
    return [
        name,
        f"{share:.3f} ± {margin:.3f}",
        f"{len(fitting)} of {len(runs)}",
        typical(fitting),
        sum(row["mixing_time"] == math.inf for _, row in runs),
        f"{median(row['seconds'] for _, row in runs):.1f}",
    ]


def _fastest(result: Comparison) -> list[str]:
    """Mixing times within the budget. The learners get the best of all their settings and seeds."""
    fitting = [row for row in result.rows if is_sb3(row) and within_budget(result, row)]
    best = min(fitting, key=lambda row: row["mixing_time"], default=None)
    own = next(summary for summary in result.summary if summary["method"] == "learning")
    kept = sum(within_budget(result, row) for row in result.rows if row["method"] == "learning")
    return [
        *(format_steps(row_of(result, method)["mixing_time"]) for method in ("optimal", DEFAULT)),
        *([format_steps(best["mixing_time"]), name_of(best)] if best else ["-", "none within the budget"]),
        format_steps(own["mixing_time"]),
        f"{kept} of {own['runs']}",
    ]


def decaying(results: Results, group: str) -> list[Row]:
    """The rows of one of `DECAY_GROUPS` whose SLEM is below 1."""
    rows = (row for result in results.values() for row in result.rows if row["slem"] < 1)
    return [row for row in rows if (is_sb3(row) if group == DECAY_GROUPS[-1] else row["method"] == group)]


def decay(results: Results) -> dict[str, Any]:
    lines, misses = [], {}
    for group in DECAY_GROUPS:
        rows = decaying(results, group)
        fitted = [row for row in rows if row["rate"] is not None and row["exact_rate"] is not None]
        errors = [[abs(row["rate"] - row[truth]) for row in fitted] for truth in ("slem", "exact_rate")]
        texts = [f"{median(each):.4f} ({max(each):.4f})" if each else "-" for each in errors]
        covered = sum(row["rate_low"] - 1e-12 <= row["exact_rate"] <= row["rate_high"] + 1e-12 for row in fitted)
        lines.append([group, f"{len(fitted)} of {len(rows)}", *texts, f"{covered} of {len(fitted)}"])
        misses[group] = f"{median(errors[0]):.4f}" if fitted else "an unresolved amount"
    header = ["policies", "rate resolved", "from the SLEM", "from the exact curve's rate", "interval covers the latter"]
    far = [name for name, result in results.items() if any(map(_far_from_slem, result.rows))]
    return {"table": table(header, lines), "misses": misses, "far": far}


def _far_from_slem(row: Row) -> bool:
    return row["rate"] is not None and row["rate"] - row["slem"] > FAR


def little_to_gain(results: Results) -> dict[str, list[str]]:
    """For each criterion, the families where the whole budget buys next to nothing."""
    found = {}
    for criterion, method in zip(CRITERIA, (BY_SLEM, BY_TIME), strict=True):
        ratios = zip(results, against_optimum(results, method, criterion), strict=True)
        found[criterion] = [f"{name} ({ratio:.2f}×)" for name, ratio in ratios if ratio < 1 + LITTLE]
    return found


def findings(results: Results, deltas: Sequence[float]) -> dict[str, Any]:
    return {
        "states": [result.mdp.n_states for result in results.values()],
        "thresholds": {"tie": TIE, "little": LITTLE, "stuck": STUCK, "far": FAR, "cap": DEFAULT_CAP},
        "largest_budget": next(iter(results.values())).frontier("slem").rows[-1]["policy"],
        "surrogate": surrogate(results, deltas),
        "bounds": bounds(results, deltas),
        "planners": planners(results),
        "learners": learners(results),
        "decay": decay(results),
        "little": little_to_gain(results),
    }
