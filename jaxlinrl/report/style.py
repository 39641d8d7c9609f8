"""Moved to `figures/style.py`."""

from jaxlinrl.report.figures.style import finish, line_style, plain  # noqa: F401
