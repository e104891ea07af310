"""A comparison as one HTML page."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from stablemix.baselines.summary import HEADER, cells

TEMPLATE = Path(__file__).with_name("report.html.jinja")


def render_report(comparison: Any, frontiers: Sequence[str], decays: Mapping[str, str]) -> str:
    """The drawings are SVG, and go in as they are. Everything else is escaped."""
    from jinja2 import StrictUndefined, Template

    template = Template(TEMPLATE.read_text(encoding="utf-8"), autoescape=True, undefined=StrictUndefined)
    table = list(map(cells, comparison.summary))
    return template.render(comparison=comparison, header=HEADER, table=table, frontiers=frontiers, decays=decays)
