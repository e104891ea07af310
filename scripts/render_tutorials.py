"""Run the tutorials, and write what their code prints and draws into docs/tutorials/. It needs the sb3 extra.

    python scripts/render_tutorials.py

What a Python block prints goes in a text block under it. If an image comes next, the block's figure is saved there.
"""

import contextlib
import io
import re
import tempfile
from pathlib import Path

import matplotlib.pyplot as plt
from matplotlib.figure import Figure

TUTORIALS = Path(__file__).resolve().parent.parent / "docs" / "tutorials"
STEP = re.compile(
    r"^```python\n(?P<code>.*?)^```\n"
    r"(?:\n```text\n(?P<printed>.*?)^```\n)?"
    r"(?P<picture>\n!\[[^\]]*\]\((?P<image>[^)]+)\)\n)?",
    re.DOTALL | re.MULTILINE,
)


def run(code: str, names: dict[str, object]) -> tuple[str, Figure | None]:
    """What the code prints, and the figure that it draws, if any."""
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        exec(compile(code, "<tutorial>", "exec"), names)
    figure = plt.gcf() if plt.get_fignums() else None
    plt.close("all")
    return printed.getvalue(), figure


def render(page: Path) -> None:
    """Bring the page's printouts and images up to date."""
    names: dict[str, object] = {"__name__": "__main__"}

    def rendered(step: re.Match[str]) -> str:
        printed, figure = run(step["code"], names)
        if (figure is None) != (step["image"] is None):
            raise ValueError(f"{page.name}: a block needs an image under it if, and only if, it draws:\n{step['code']}")
        if figure is not None:
            figure.savefig(page.parent / step["image"], dpi=110, metadata={"Software": None})
        output = f"\n```text\n{printed}```\n" if printed else ""
        return f"```python\n{step['code']}```\n{output}{step['picture'] or ''}"

    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        text = STEP.sub(rendered, page.read_text("utf-8"))
    page.write_text(text, "utf-8")


if __name__ == "__main__":
    plt.switch_backend("Agg")
    for tutorial in sorted(TUTORIALS.glob("*.md")):
        render(tutorial)
        print(f"Rendered {tutorial.name}")
