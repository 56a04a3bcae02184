"""Draws how many times lighter Piton is, as an SVG with a logarithmic axis."""

import math
from xml.sax.saxutils import escape

LEFT, DECADE, ROW, TOP = 290, 130, 30, 44


def x_of(ratio: float) -> float:
    return LEFT + DECADE * math.log10(max(ratio, 1))


def text(x: float, y: float, anchor: str, words: str) -> str:
    return f'<text x="{x:.0f}" y="{y:.0f}" text-anchor="{anchor}">{escape(words)}</text>'


def line(x: float, top: float, bottom: float, colour: str) -> str:
    return f'<path d="M{x:.0f} {top}V{bottom}" stroke="{colour}" stroke-width="2"/>'


def draw(rows: list[tuple[str, float]]) -> str:
    """Each row is a figure's name and Nomad's median over Piton's."""
    bottom = TOP + ROW * len(rows)
    parts = [text(LEFT, 22, "start", "Nomad's figure over Piton's")]
    for tick in (1, 10, 100, 1000):
        parts += [
            line(x_of(tick), TOP - 6, bottom, "#e2e2e2"),
            text(x_of(tick), bottom + 16, "middle", f"{tick}x"),
        ]
    for at, (name, ratio) in enumerate(rows):
        y = TOP + ROW * at
        parts += [
            text(LEFT - 10, y + 14, "end", name.rsplit(" (", 1)[0]),
            f'<rect x="{LEFT}" y="{y}" width="{x_of(ratio) - LEFT:.0f}" height="20" fill="#4c8fc4"/>',
            text(x_of(ratio) + 8, y + 14, "start", f"{ratio:.0f}x"),
        ]
    size = f'width="{x_of(1000) + 70:.0f}" height="{bottom + 28}"'
    head = (
        f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    )
    return "\n".join([head, f'<rect {size} fill="#fff"/>', *parts, "</svg>\n"])
