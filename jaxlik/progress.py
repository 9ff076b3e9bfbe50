"""A progress bar for long work, shown only where someone is watching."""

import sys
from typing import Any


def progress(total: int | None, description: str) -> Any:
    """A context manager with `update(count)`. Nothing appears in the first second."""
    from tqdm.auto import tqdm

    watched = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
    return tqdm(total=total, desc=description, disable=not watched, delay=1, leave=False)
