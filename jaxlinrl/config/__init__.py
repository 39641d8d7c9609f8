"""Agents, models and experiments from names, TOML and stored settings."""

from typing import Any

Section = dict[str, Any]
"""A table of an experiment file, or the flags that stand for one. Its values are unchecked."""
