"""Moved to `figures/lines.py`."""

from jaxlinrl.report.figures.lines import colour_bars  # noqa: F401
