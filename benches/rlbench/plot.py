"""The picture: the server's CPU per hit, and the web routes' requests per second."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.patches import Patch

from .contenders import everyone
from .run import Run
from .tables import quartiles
from .web import BARE, LAYER, MIDDLEWARE, THREE_RULES

_COLOURS = {
    "rl": "#0072b2",
    "baseline": "#9a9a9a",
    "script or package": "#e69f00",
    "other module": "#cc79a7",
}
_TITLES = {
    "server": "Server CPU per hit, ns (shorter is better)",
    "fastapi": "FastAPI, requests per second (longer is better)",
    "axum": "axum, requests per second (longer is better)",
}


def _bars(run: Run, measure: str) -> dict[str, list[float]]:
    """The quartiles by name, in rising order."""
    found = {
        name: quartiles(values)
        for (of, name), values in run.samples.items()
        if of == measure and values
    }
    return dict(sorted(found.items(), key=lambda bar: bar[1][1], reverse=measure != "server"))


def _panel(axes: Any, bars: dict[str, list[float]], families: dict[str, str]) -> None:
    for place, (name, (low, centre, high)) in enumerate(bars.items()):
        colour = _COLOURS[families.get(name, "script or package")]
        axes.barh(place, centre, color=colour, xerr=[[centre - low], [high - centre]])
        axes.annotate(
            f"{centre:,.0f}", (high, place), (4, 0), textcoords="offset points", va="center"
        )
    axes.set_yticks(range(len(bars)), list(bars))
    axes.set_xticks([])
    axes.tick_params(length=0)
    axes.margins(x=0.12, y=0.02)
    axes.invert_yaxis()
    axes.spines[["top", "right", "bottom"]].set_visible(False)


def draw(run: Run, path: Path) -> None:
    """Draws the panels that the run has measured, if any."""
    panels = {measure: bars for measure in _TITLES if (bars := _bars(run, measure))}
    if not panels:
        return
    families: dict[str, str] = {contender.name: contender.family for contender in everyone(run)}
    heights = [len(bars) for bars in panels.values()]
    figure = Figure((8, 0.27 * sum(heights) + 0.55 * len(panels)), layout="constrained")
    figure.get_layout_engine().set(h_pad=0.1)
    grid = figure.subplots(len(panels), height_ratios=heights, squeeze=False)
    for (axes,), (measure, bars) in zip(grid, panels.items(), strict=True):
        ours = dict.fromkeys([MIDDLEWARE, THREE_RULES, LAYER], "rl")
        _panel(axes, bars, families | {BARE: "baseline"} | ours)
        axes.set_title(_TITLES[measure], loc="left", fontsize=11, fontweight="bold")
        if measure == "server":
            shown = [family for family in _COLOURS if family in families.values()]
            handles = [Patch(color=_COLOURS[family], label=family) for family in shown]
            axes.legend(handles=handles, loc="upper right", frameon=False)
    figure.savefig(path, dpi=120)
