"""A result laid out once, as headings, tables and lines, for the terminal, Markdown and notebooks alike."""

import html
import io
import re
import sys
from dataclasses import dataclass
from typing import TextIO

from demur.core.text import strip_controls

_LONG_TABLE = 100
_FEW_COLUMNS = 8


@dataclass(frozen=True)
class Heading:
    text: str


@dataclass(frozen=True)
class Alert:
    text: str


@dataclass(frozen=True)
class Table:
    header: list[str]
    """A line break in a header is kept."""
    rows: list[list[str]]


Page = list[Heading | Alert | Table | str]


def print_page(page: Page, file: TextIO | None = None) -> None:
    from rich import box, table
    from rich.console import Console
    from rich.text import Text

    file = file or sys.stdout
    console = Console(file=file, width=None if file.isatty() else 240, force_jupyter=False)
    for number, block in enumerate(page):
        if isinstance(block, Table) and file.isatty() and _is_too_wide(block, console.width):
            print(_as_paragraphs(block, console.width), file=file)
        elif isinstance(block, Table) and len(block.rows) > _LONG_TABLE:
            print(_aligned(block), file=file)  # Rich takes a second for each thousand rows.
        elif isinstance(block, Table):
            grid = table.Table(box=box.SIMPLE_HEAD, show_edge=False, show_header=any(block.header), pad_edge=False)
            for title in block.header:
                grid.add_column(Text("\n".join(map(strip_controls, title.split("\n")))), overflow="fold")
            for row in block.rows:
                grid.add_row(*(Text(strip_controls(cell)) for cell in row), style="bold" if row[0] == "total" else None)
            console.print(grid)
        else:
            style = {Heading: "bold", Alert: "bold red"}.get(type(block), "")
            gap = "\n" if number and isinstance(block, Heading) else ""
            console.print(Text(gap + strip_controls(getattr(block, "text", str(block))), style), soft_wrap=True)


def _is_too_wide(table: Table, width: int) -> bool:
    """Folded into that many columns, ids and names would break in the middle."""
    widths = (max(map(len, column)) + 3 for column in zip(*table.rows, strict=True))
    return len(table.header) > _FEW_COLUMNS and sum(widths) > width


def _as_paragraphs(table: Table, width: int) -> str:
    def paragraph(row: list[str]) -> str:
        lines = [""]
        for title, cell in (each for each in zip(table.header, row, strict=True) if each[1]):
            field = strip_controls(f"{title}: {cell}")
            if lines[-1] and len(lines[-1]) + len(field) + 3 > width:
                lines.append(" ")
            lines[-1] += f"   {field}" if lines[-1] else field
        return "\n".join(lines)

    return "\n".join(map(paragraph, table.rows))


def _aligned(table: Table) -> str:
    rows = [list(map(strip_controls, row)) for row in (table.header, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _escape_markdown(text: str) -> str:
    # Entities, since a renderer may turn even an escaped address into a link.
    return re.sub(
        r"[\\`*_\[\]<>|&!~#$@]|:(?=/)|(?<=www)\.|^[-+=]", lambda match: f"&#{ord(match[0])};", strip_controls(text)
    )


def as_markdown(page: Page) -> str:
    blocks = []
    for block in page:
        if isinstance(block, Table):
            rows = [[*map(_escape_markdown, block.header)], ["---"] * len(block.header)]
            rows += [[*map(_escape_markdown, row)] for row in block.rows]
            blocks.append("\n".join(f"| {' | '.join(row)} |" for row in rows))
        elif text := _escape_markdown(getattr(block, "text", str(block))).strip():
            blocks.append({Heading: f"### {text}", Alert: f"**{text}**"}.get(type(block), text))
    return "\n\n".join(blocks) + "\n"


def as_html(page: Page) -> str:
    """For a notebook. Its MathJax would read text between dollar signs, unless the class tells it not to."""

    def element(tag: str, text: str) -> str:
        lines = (html.escape(strip_controls(line)) for line in text.split("\n"))
        return f"<{tag}>{'<br>'.join(lines)}</{tag}>"

    def row(tag: str, cells: list[str]) -> str:
        return f"<tr>{''.join(element(tag, cell) for cell in cells)}</tr>"

    blocks = []
    for block in page:
        if isinstance(block, Table):
            body = "".join(row("td", cells) for cells in block.rows)
            blocks.append(f"<table><thead>{row('th', block.header)}</thead><tbody>{body}</tbody></table>")
        elif isinstance(block, Alert):
            blocks.append(f"<p>{element('strong', block.text)}</p>")
        elif block:
            blocks.append(element("h4", block.text) if isinstance(block, Heading) else element("p", block))
    return f'<div class="tex2jax_ignore mathjax_ignore">{"".join(blocks)}</div>'


def as_text(page: Page) -> str:
    print_page(page, text := io.StringIO())
    return text.getvalue().rstrip()
