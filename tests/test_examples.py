"""Every example runs, and so does the Python in the README and the docs: each page from top to bottom."""

import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parent.parent
SCRIPTS = sorted([*ROOT.glob("envs/*.py"), *ROOT.glob("agents/*.py")])
PAGES = sorted([ROOT / "README.md", *ROOT.glob("docs/*.md")])
TUTORIALS = sorted(ROOT.glob("docs/tutorials/*.md"))  # test_tutorials.py runs these
BLOCK = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
EXTRAS = ("stable_baselines3", "dask", "distributed", "stormpy")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "argv", ["example"])
    yield
    plt.close("all")


def skip_for_a_missing_extra(error):
    if (error.__cause__ or error).name not in EXTRAS:
        raise error
    pytest.skip(str(error))


@pytest.mark.parametrize("script", SCRIPTS, ids=lambda path: path.name)
def test_example(script, capsys):
    try:
        runpy.run_path(str(script), run_name="__main__")
    except ImportError as error:
        skip_for_a_missing_extra(error)
    assert re.search(r"\d", capsys.readouterr().out)


@pytest.mark.parametrize(
    "page", [page for page in PAGES if BLOCK.search(page.read_text("utf-8"))], ids=lambda p: p.name
)
def test_page(page):
    names = {"__name__": "__main__"}
    try:
        for block in BLOCK.findall(page.read_text("utf-8")):
            exec(compile(block, page.name, "exec"), names)
    except ImportError as error:
        skip_for_a_missing_extra(error)
    assert len(names) > 2


@pytest.mark.parametrize("page", PAGES + TUTORIALS, ids=lambda path: path.name)
def test_links_lead_somewhere(page):
    targets = re.findall(r"\]\((?!https?:|#)([^)#\s]+)[^)]*\)", BLOCK.sub("", page.read_text("utf-8")))
    assert [target for target in targets if not (page.parent / target).exists()] == []


def test_every_public_name_is_in_the_reference():
    import stablemix

    rendered = re.findall(r"^::: stablemix[\w.]*\.(\w+)$", (ROOT / "docs/api.md").read_text("utf-8"), re.MULTILINE)
    assert [name for name in stablemix.__all__ if name not in rendered] == []
