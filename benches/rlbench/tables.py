"""Markdown that also reads well in a terminal."""

from collections.abc import Iterable, Sequence
from statistics import median, quantiles


def quartiles(values: Sequence[float]) -> list[float]:
    return quantiles(values, method="inclusive") if len(values) > 1 else [values[0]] * 3


def middle(values: Sequence[float], form: str = ",.0f") -> str:
    return format(median(values), form) if values else "-"


def with_spread(values: Sequence[float], form: str = ",.0f") -> str:
    """The median, and half the distance between the quartiles."""
    if len(values) < 2:
        return middle(values, form)
    low, centre, high = quartiles(values)
    return f"{centre:{form}} ±{(high - low) / 2 / (centre or 1):.0%}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    """The first column is set left, and the others right."""
    lines = [header, *rows]
    widths = [max(3, *map(len, column)) for column in zip(*lines, strict=True)]
    lines.insert(1, ["-" * widths[0], *(":".rjust(width, "-") for width in widths[1:])])
    padded = ([line[0].ljust(widths[0]), *map(str.rjust, line[1:], widths[1:])] for line in lines)
    return "\n".join(f"| {' | '.join(cells)} |" for cells in padded)
