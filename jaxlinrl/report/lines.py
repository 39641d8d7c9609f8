"""Moved to `figures/lines.py`."""

from jaxlinrl.report.figures.lines import Scale  # noqa: F401
