"""How lines, text and axes look. Nothing here touches matplotlib's global settings."""

import functools
import re
import textwrap
import warnings
from typing import TYPE_CHECKING, Final, TypedDict

from jaxlinrl._base.letters import greek_name

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.font_manager import FontProperties
    from matplotlib.text import Text
    from matplotlib.typing import ColorType, LineStyleType

# Okabe and Ito's palette, without its yellow, which is faint on white.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_DASHES: Final = ("-", "--", "-.", ":", (0, (7, 1.5)), (0, (3, 1, 1, 1, 1, 1)))
_MARKERS = "os^Dv"
_SYMBOLS = {greek_name(letter): letter for letter in "αβγδεζηθκλμνξρστφψω"} | {"ridge": "λ"}


class Style(TypedDict, total=False):
    """Arguments of `Axes.plot`."""

    color: "ColorType"
    linestyle: "LineStyleType"
    linewidth: float
    marker: str
    markersize: float
    markevery: float | None


def line_style(index: int, marker: bool = False) -> Style:
    """Neighbours differ in both colour and dashes, and the first 42 styles are all different."""
    style = Style(color=_COLOURS[index % 7], linestyle=_DASHES[index % 6], linewidth=1.6)
    return style | Style(marker=_MARKERS[index % 5], markersize=4) if marker else style


def dashes(index: int, marker: bool = False) -> Style:
    """A style without a colour. Once the dashes are used up, sparse markers tell lines apart."""
    style = Style(linestyle=_DASHES[index % 6], linewidth=1.3, markevery=None if marker else 0.2)
    if marker or index >= len(_DASHES):
        style |= {"marker": _MARKERS[index % 5], "markersize": 4}
    return style


def symbol(name: str) -> str:
    """A hyperparameter's name as the papers write it.

    >>> [symbol(name) for name in ("beta", "ridge", "gamma_per_zeta", "starts")]
    ['β', 'λ', 'γ/ζ', 'starts']
    """
    if name.endswith("_per_zeta"):
        return symbol(name.removesuffix("_per_zeta")) + "/ζ"
    return _SYMBOLS.get(name, name)


def with_symbols(label: str) -> str:
    """A label with symbols in its `name=value` pairs. Any other word stays as it is.

    >>> with_symbols("beta(ridge=0.1, my_beta=2, misspecification=2*zeta)")
    'beta(λ=0.1, my_beta=2, misspecification=2ζ)'
    """
    label = re.sub(r"=(?:([\d.e+-]+)\*)?zeta(?=[,)]|$)", r"=\1ζ", label)
    return re.sub(r"\b\w+(?==)", lambda name: symbol(name[0]), label)


@functools.cache
def _family_with(character: str) -> str | None:
    """An installed font that can draw a character, by preference matplotlib's default."""
    from matplotlib import font_manager

    fonts = font_manager.fontManager.ttflist
    names = {font.name for font in fonts if (font.style, font.weight) == ("normal", 400)}
    for name in sorted(names, key=lambda name: (name != "DejaVu Sans", "Sans" not in name, name)):
        # That font has a box for every character.
        if "Last" not in name and _draws(font_manager.FontProperties(family=[name]), character):
            return name
    return None


def _draws(font: "FontProperties", character: str) -> bool:
    from matplotlib import font_manager

    return bool(font_manager.get_font(font_manager.findfont(font)).get_char_index(ord(character)))


def _unusual(text: str) -> list[str]:
    return [each for each in dict.fromkeys(text) if not each.isascii() and each.isprintable()]


def _drawable(text: str) -> str:
    """The text, with the number of each character that no installed font has."""
    lacking = [each for each in _unusual(text) if _family_with(each) is None]
    if lacking:
        message = f"No installed font can draw {text!r}, so figures show character numbers."
        warnings.warn(f"{message} Install one, and clear matplotlib's cache.", stacklevel=1)
    return text.translate({ord(each): f"[U+{ord(each):04X}]" for each in lacking})


def add_fonts(*texts: "Text") -> None:
    """Let matplotlib's texts fall back on other fonts, for characters that their own lacks."""
    for text in texts:
        lacking = [c for c in _unusual(text.get_text()) if not _draws(text.get_fontproperties(), c)]
        if more := [family for family in map(_family_with, lacking) if family]:
            text.set_fontfamily(list(dict.fromkeys([*text.get_fontfamily(), *more])))


def plain(text: object, width: int = 70) -> str:
    """Text that matplotlib shows as it is: no mathematics, and never hidden from a legend."""
    shown = textwrap.fill(_drawable(str(text)), width).replace("$", r"\$")
    return "\N{ZERO WIDTH SPACE}" + shown if shown[:1] in ("_", "") else shown


def left_out(not_ok: int, runs: int) -> str:
    """What follows a label whose statistic leaves runs out."""
    return f" ({not_ok:,} of {runs:,} not ok)" if not_ok else ""


def finish(ax: "Axes", x: str, y: str, legend: bool = True) -> "Axes":
    """Label the axes, and give them a light grid and a legend."""
    ax.set(xlabel=x, ylabel=y, axisbelow=True)
    ax.spines[["top", "right"]].set_visible(False)
    ax.grid(color="0.92", linewidth=0.6)
    if legend:
        entries = len(ax.get_legend_handles_labels()[1])
        size, columns = ("small", 1) if entries <= 8 else ("xx-small", 1 + entries // 20)
        ax.legend(fontsize=size, ncols=columns, handlelength=3, framealpha=0.7, edgecolor="none")
    return lettered(ax)


def lettered(ax: "Axes") -> "Axes":
    """The axes, with fonts for the names in their labels and legend."""
    legend = ax.get_legend()
    add_fonts(*legend.get_texts() if legend else ())
    for axis in (ax.xaxis, ax.yaxis):
        add_fonts(axis.label, *axis.get_ticklabels())
    return ax
