"""A lineage as boxes in columns, each to the right of all that it draws on."""

from collections import defaultdict
from graphlib import CycleError, TopologicalSorter
from itertools import pairwise
from typing import TYPE_CHECKING

from transom._drawing.markup import BLUE, CHARACTER_WIDTH, GREEN, GREY, ORANGE, PURPLE, Markup, element, label, picture

if TYPE_CHECKING:
    from transom.entities import Lineage, LineageNode

_HEIGHT, _ROW, _GAP, _MARGIN, _MOST_CHARACTERS = 38, 50, 48, 18, 32
_COLOURS = {
    "stream": GREY,
    "table": GREY,
    "view": GREEN,
    "feature": BLUE,
    "offline table": ORANGE,
    "online store": PURPLE,
}


def _texts(node: "LineageNode") -> tuple[str, str]:
    namespace, _, name = node.name.rpartition(".")
    return name, f"{node.category} in {namespace}" if namespace else node.category


def _without_loops(lineage: "Lineage") -> dict["LineageNode", list["LineageNode"]]:
    """A view may read an offline table that comes from it. Each such loop is cut after the offline table."""
    sources = lineage._sources()
    while True:
        try:
            TopologicalSorter(sources).prepare()
            return sources
        except CycleError as error:
            source, target = min(pairwise(error.args[1]), key=lambda edge: edge[0].category != "offline table")
            sources[target].remove(source)


def _columns(lineage: "Lineage") -> list[list["LineageNode"]]:
    sources = _without_loops(lineage)
    depths: dict[LineageNode, int] = {}
    for node in TopologicalSorter(sources).static_order():
        depths[node] = max((depths[source] + 1 for source in sources[node]), default=0)
    columns = defaultdict(list)
    for node in lineage.nodes:
        columns[depths[node]].append(node)
    rows: dict[LineageNode, int] = {}
    for depth in range(len(columns)):
        # Near its sources, so that few lines cross.
        columns[depth].sort(key=lambda node: sum(rows[it] for it in sources[node]) / max(len(sources[node]), 1))
        rows.update((node, row) for row, node in enumerate(columns[depth]))
    return [columns[depth] for depth in range(len(columns))]


def draw(lineage: "Lineage") -> Markup:
    columns, boxes, parts, x = _columns(lineage), {}, [], float(_MARGIN)
    for column in columns:
        width = min(max(len(text) for node in column for text in _texts(node)), _MOST_CHARACTERS) * CHARACTER_WIDTH + 16
        boxes.update({node: (x, 2 + row * _ROW, width) for row, node in enumerate(column)})
        x += width + _GAP
    for edge in lineage.edges:
        (left, top, width), (right, end, _) = boxes[edge.source], boxes[edge.target]
        start, top, end = left + width, top + _HEIGHT // 2, end + _HEIGHT // 2
        # A line passes the columns in between along the gap under its own row.
        lane = top + _ROW // 2
        if right < start:
            path = f"h10V{lane}H{right - 16:.0f}V{end}h10"
        elif right - start > _GAP + 1:
            path = f"C{start + 20:.0f} {top} {start + 20:.0f} {lane} {start + _GAP:.0f} {lane}H{right - _GAP:.0f}"
            path += f"C{right - 24:.0f} {lane} {right - 28:.0f} {end} {right - 6:.0f} {end}"
        else:
            path = f"C{start + 24:.0f} {top} {right - 28:.0f} {end} {right - 6:.0f} {end}"
        parts.append(element("path", d=f"M{start:.0f} {top}{path}", fill="none", stroke=GREY, stroke_width=1.2))
        parts.append(element("path", d=f"M{right:.0f} {end}l-7-4v8z", fill=GREY))
    for node, (left, top, width) in boxes.items():
        colour, (name, kind) = _COLOURS[node.category], _texts(node)
        size = {"x": round(left), "y": top, "width": round(width), "height": _HEIGHT, "rx": 5}
        parts.append(element("rect", fill=colour, fill_opacity=0.16, stroke=colour, **size))
        parts.append(label(name, left + 8, top + 16, _MOST_CHARACTERS, font_weight="bold"))
        parts.append(label(kind, left + 8, top + 31, _MOST_CHARACTERS, opacity=0.75))
    return picture(x - _GAP + _MARGIN, max(map(len, columns)) * _ROW, str(lineage), parts)
