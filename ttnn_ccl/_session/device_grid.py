"""Draws the devices of a mesh as a grid, with rich, which serves terminals and notebooks alike."""

import math
from collections.abc import Sequence

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

# A fact is a short text for each device, row-major.
Fact = Sequence[str]

_COLOURS = ("cyan", "green", "magenta", "blue", "red", "yellow")
_CELL_MARGIN = 3  # A border, and a space on each side.
_MAX_RULED_ROWS = 8


def _cells(
    columns: int, ids: Sequence[int], facts: Sequence[Fact], kinds: Sequence[int]
) -> list[list[Text]]:
    """The heading row, and then each row of devices behind its own heading.

    What holds for a whole row or column is said once, in its heading. That keeps 16x16 readable.
    """
    rows = len(ids) // columns
    row_heads = [[f"row {row:<{len(str(rows - 1))}}"] for row in range(rows)]
    column_heads = [[str(column)] for column in range(columns)]
    bodies = [[f"#{device_id}"] for device_id in ids]
    for fact in facts:
        by_row, by_column = fact[::columns], fact[:columns]
        if columns > 1 and all(text == by_row[i // columns] for i, text in enumerate(fact)):
            places, texts = row_heads, by_row
        elif rows > 1 and all(text == by_column[i % columns] for i, text in enumerate(fact)):
            places, texts = column_heads, by_column
        else:
            places, texts = bodies, fact
        for place, text in zip(places, texts, strict=True):
            place.append(text)

    devices = [
        Text("\n".join(body), _COLOURS[kind % len(_COLOURS)] if kinds else "")
        for body, kind in zip(bodies, kinds or ids, strict=True)
    ]
    corner = Text("column" + "\n " * (len(column_heads[0]) - 1))  # Level with the numbers.
    return [[corner, *(Text("\n".join(head)) for head in column_heads)]] + [
        [Text("  ".join(head)), *devices[row * columns : (row + 1) * columns]]
        for row, head in enumerate(row_heads)
    ]


def _bands(cells: Sequence[Sequence[Text]], width: int) -> list[range]:
    """The device columns in equal runs, each of which fits in `width` beside the row headings."""
    head, *widths = (
        _CELL_MARGIN + max(len(line) for cell in column for line in cell.plain.splitlines())
        for column in zip(*cells, strict=True)
    )
    fitting = max((width - head - 1) // max(widths), 1)
    columns = range(1, len(widths) + 1)
    bands = math.ceil(len(columns) / fitting)
    length = math.ceil(len(columns) / bands)
    return [columns[at : at + length] for at in range(0, len(columns), length)]


def draw(
    title: str,
    shape: Sequence[int],
    ids: Sequence[int],
    facts: Sequence[Fact] = (),
    kinds: Sequence[int] = (),
    note: str = "",
) -> None:
    """Prints the grid. Devices of one kind share a colour."""
    console = Console()
    heading, *rows = cells = _cells(shape[-1], ids, facts, kinds)
    ruled = len(rows) <= _MAX_RULED_ROWS and "\n" in rows[0][1].plain
    parts: list[Text | Table] = [Text.assemble((title, "bold"), f"\n{note}".rstrip())]
    for band in _bands(cells, console.width):
        table = Table(box=box.SQUARE, show_lines=ruled)
        table.add_column(heading[0], style="bold")
        for column in band:
            table.add_column(heading[column], justify="center", overflow="fold")
        for row in rows:
            table.add_row(row[0], *(row[column] for column in band))
        parts.append(table)
    console.print(*parts)
