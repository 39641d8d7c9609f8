"""Moved to `figures/style.py`."""

from jaxlinrl.report.figures.style import with_symbols  # noqa: F401
