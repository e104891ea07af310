"""Run every method on every bundled family, and write results.md with its plots.

Finished jobs are kept, so a second run plans and scores again only if the code has changed, and never trains again.
"""

import json
import platform
from argparse import ArgumentParser, Namespace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import gymnasium as gym
import study_findings
import study_plots
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from stablemix import Comparison, Method, compare
from stablemix.baselines.learners import SETTINGS_FILE
from stablemix.baselines.methods import DEFAULT_LEARNERS, DEFAULT_PLANNERS
from stablemix.baselines.running import CACHE
from stablemix.envs import FAMILIES

HERE = Path(__file__).resolve().parent
WITHOUT_CLOCKS = [family.id for family in FAMILIES if family.build().period is None]
FULL = {"families": WITHOUT_CLOCKS, "timesteps": 100_000, "seeds": 5, "deltas": (0.05, 0.1, 0.2)}
QUICK = {"families": ["stablemix/RiverSwim-v0"], "timesteps": 2000, "seeds": 2, "deltas": (0.1,)}


def methods(deltas: tuple[float, ...]) -> list[Any]:
    posters = {
        study_findings.poster_label(form, delta): Method("surrogate", form=form, delta=delta, weight=1.0)
        for form in study_findings.FORMS
        for delta in deltas
    }
    by_criterion = {
        study_findings.BY_SLEM: Method("fast-mixing", criterion="slem"),
        study_findings.BY_TIME: Method("fast-mixing", criterion="mixing_time"),
    }
    return [*DEFAULT_PLANNERS, by_criterion, posters, *DEFAULT_LEARNERS, "learning"]


def run_family(family: str, size: dict[str, Any], args: Namespace) -> Comparison:
    print(family, flush=True)
    effort = size["timesteps"], size["seeds"]
    return compare(gym.make(family), methods(size["deltas"]), *effort, workers=args.workers, cache=args.cache)


def processor() -> str:
    listing = Path("/proc/cpuinfo")
    lines = listing.read_text().splitlines() if listing.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def page(results: dict[str, Comparison], size: dict[str, Any]) -> str:
    templates = Environment(loader=FileSystemLoader(HERE), undefined=StrictUndefined, keep_trailing_newline=True)
    return templates.get_template("study_page.md.jinja").render(
        study_findings.findings(results, size["deltas"]),
        size=size,
        settings=next(iter(results.values())).settings,
        tuned=json.loads(SETTINGS_FILE.read_text()),
        processor=processor(),
        python=platform.python_version(),
        sb3=version("stable-baselines3"),
    )


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="one small family and few steps, written to build/")
    parser.add_argument("--output", type=Path, help="the folder for results.md (default: docs/)")
    parser.add_argument("--cache", default=CACHE, help="the folder that keeps finished jobs")
    parser.add_argument("--workers", type=int, help="local processes (default: one for each core)")
    args = parser.parse_args()
    size = QUICK if args.quick else FULL
    output = args.output or HERE.parent / ("build" if args.quick else "docs")
    results = {gym.spec(family).name: run_family(family, size, args) for family in size["families"]}
    failures = [
        f"{name}: {failure}"
        for name, result in results.items()
        for part in (result, *map(result.frontier, study_findings.CRITERIA))
        for failure in part.failures
    ]
    if failures:
        raise SystemExit("\n".join(["Nothing was written, as these jobs failed:", *failures]))
    (output / "images").mkdir(parents=True, exist_ok=True)
    study_plots.draw_all(results, output / "images")
    (output / "results.md").write_text(page(results, size), encoding="utf-8")
    print(f"Wrote {output / 'results.md'}")


if __name__ == "__main__":
    main()
