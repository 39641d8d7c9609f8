"""Moved to `figures/style.py`."""

from jaxlinrl.report.figures.style import add_fonts  # noqa: F401
