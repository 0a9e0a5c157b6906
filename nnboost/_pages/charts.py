"""Charts drawn by matplotlib, as SVG that stands inside a page and takes its colours and font."""

import io
import json
from collections.abc import Callable
from xml.dom import minidom

from markupsafe import Markup
from matplotlib import style
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, NullLocator

from nnboost._pages import formats

_STYLE = {
    "svg.fonttype": "none",  # text stays text
    "font.size": 11.5,  # for a phone; the page's style makes it smaller on wide screens
    "text.parse_math": False,
    "axes.grid": True,
    "xtick.bottom": False,
    "ytick.left": False,
    **{f"axes.spines.{side}": False for side in ("left", "right", "top", "bottom")},
}


def inline_svg(draw: Callable[[Axes], object], size: tuple[float, float] = (5.2, 3.1)) -> Markup:
    """The chart that `draw` puts on new axes. At the default width a phone can read its text."""
    with style.context(["default", _STYLE]):
        figure = Figure(size, layout="constrained")
        draw(figure.add_subplot())
        text = io.StringIO()
        no_metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
        figure.savefig(text, format="svg", transparent=True, metadata=no_metadata)
    document = minidom.parseString(formats.printable(text.getvalue()))
    for group in document.getElementsByTagName("g"):
        if gid := group.getAttribute("id"):
            group.removeAttribute("id")  # every chart has the same ones
        attributes = json.loads(gid) if gid.startswith("{") else {}
        if tooltip := attributes.pop("title", None):
            title = group.appendChild(document.createElement("title"))
            title.appendChild(document.createTextNode(tooltip))
        for name, value in attributes.items():
            group.setAttribute(name, value)
    return Markup(document.getElementsByTagName("svg")[0].toxml())


def tag(artist: Artist, tooltip: str, classes: str = "series", **data: str) -> None:
    """Give an artist a tooltip, CSS classes and `data-` attributes in its SVG."""
    attributes = {f"data-{name}": value for name, value in data.items()}
    artist.set_gid(json.dumps({"title": tooltip, "class": classes} | attributes))


def log_x(ax: Axes, low: float, high: float) -> None:
    """Make the x axis logarithmic, with a few round ticks. Both axes get plain numbers."""
    ax.set(xscale="log", xlim=(low, high))
    factors = (1, 2, 5) if high < 100 * low else (1, 3) if high < 2000 * low else (1,)
    ax.xaxis.set(major_locator=LogLocator(subs=factors), minor_locator=NullLocator())
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(lambda value, _: formats.number(value))
