"""The one place that imports matplotlib, and only on first use."""

from typing import Any


def get_axes(ax: Any = None, size: tuple[float, float] = (7.5, 4.5)) -> Any:
    """`ax`, or else the axes of a new figure of `size` inches."""
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.subplots(figsize=size, layout="constrained")[1]


def plain_text(label: Any) -> str:
    r"""A user's label, escaped so that matplotlib prints it as it is and never reads it as mathtext.

    >>> print(plain_text("$5 to $10"))
    \$5 to \$10
    """
    return str(label).replace("$", r"\$")
