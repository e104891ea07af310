"""The study's quick mode runs, and its page holds the figures of the planners."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from stablemix import optimal_plan
from stablemix.envs import families

pytest.importorskip("stable_baselines3")

ROOT = Path(__file__).parents[1]


def test_the_quick_study_writes_the_whole_page(tmp_path):
    command = [sys.executable, ROOT / "scripts/study.py", "--quick", "--workers", "1", "--output", tmp_path]
    subprocess.run(command, cwd=tmp_path, check=True)
    page, published = ((folder / "results.md").read_text(encoding="utf-8") for folder in (tmp_path, ROOT / "docs"))
    optimum = optimal_plan(families.river_swim())
    assert f"| RiverSwim | {optimum.slem:.4f}, {optimum.mixing_time()} |" in page
    assert re.findall("^#.*", page, re.M) == re.findall("^#.*", published, re.M)
    images = re.findall(r"\((images/.*?)\)", page)
    assert len(images) == 3 and all((tmp_path / image).exists() for image in images)
