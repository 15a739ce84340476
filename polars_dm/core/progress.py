"""A progress bar for long operations, shown only in a terminal or notebook."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from tqdm import tqdm

DISPLAY_DELAY_SECONDS = 2.0


def _is_interactive() -> bool:
    return "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())


@contextmanager
def show_progress(description: str, total: float | None, unit: str) -> Iterator[Callable[[float], object]]:
    """Yield a function that advances the bar by an amount."""
    if not _is_interactive():
        yield lambda amount: None
        return

    with tqdm(
        desc=description, total=total, unit=unit, unit_scale=True, delay=DISPLAY_DELAY_SECONDS, leave=False
    ) as bar:
        yield bar.update
