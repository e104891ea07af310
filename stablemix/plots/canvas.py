"""The one place that imports matplotlib, and only on first use."""

from __future__ import annotations

import io
from pathlib import Path
from typing import TYPE_CHECKING, Any

from stablemix.errors import ModelError
from stablemix.files import FilePath, atomic_path

if TYPE_CHECKING:
    from matplotlib.axes import Axes


def get_axes(ax: Axes | None = None, size: tuple[float, float] = (7.5, 4.5)) -> Axes:
    """`ax`, or else the axes of a new figure of `size` inches."""
    return get_panels("A", size)["A"] if ax is None else ax


def get_panels(mosaic: str, size: tuple[float, float]) -> dict[str, Axes]:
    """A new figure's axes, laid out and named as in matplotlib's `subplot_mosaic`."""
    import matplotlib.pyplot as plt

    return plt.subplot_mosaic(mosaic, figsize=size, layout="constrained")[1]


def save_figure(ax: Any, path: FilePath) -> None:
    """Write the axes' figure atomically, in the format of the path's suffix, and close it."""
    import matplotlib.pyplot as plt

    kind, kinds = Path(path).suffix[1:].lower(), ax.figure.canvas.get_supported_filetypes()
    try:
        if kind not in kinds:
            raise ModelError(f"{path}: a plot's name must end in one of .{', .'.join(kinds)}.")
        with atomic_path(path) as temporary:
            ax.figure.savefig(temporary, format=kind, dpi=130)
    finally:
        plt.close(ax.figure)


def plain_text(label: object) -> str:
    r"""A user's label, escaped so that matplotlib prints it as it is and never reads it as mathtext.

    >>> print(plain_text("$5 to $10"))
    \$5 to \$10
    """
    return str(label).replace("$", r"\$")


def as_svg(ax: Any) -> str:
    """An element for a web page, whose text stays text. The figure is closed."""
    import matplotlib.pyplot as plt

    drawing = io.StringIO()
    try:
        with plt.rc_context({"svg.fonttype": "none", "svg.hashsalt": "stablemix"}):
            ax.figure.savefig(drawing, format="svg", metadata=dict.fromkeys(["Creator", "Date", "Format", "Type"]))
    finally:
        plt.close(ax.figure)
    return "<svg" + drawing.getvalue().partition("<svg")[2]
