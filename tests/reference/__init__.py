"""Slow, literal NumPy transcriptions of the papers. They import nothing from jaxlinrl."""
