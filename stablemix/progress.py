"""Progress bars: shown on a terminal once work has taken a while, and silent elsewhere."""

from typing import Any

from tqdm import tqdm

PATIENCE_SECONDS = 1.5


def progress_bar(description: str, total: float | None = None, unit: str = "step") -> Any:
    return tqdm(desc=description, total=total, unit=unit, delay=PATIENCE_SECONDS, leave=False, disable=None)
