"""Text formatting for terminal output."""

from collections.abc import Sequence


def escape_control_characters(text: str) -> str:
    """Escapes non-printable characters, so that input files cannot inject terminal sequences."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def format_table(rows: Sequence[Sequence[str]]) -> str:
    """Formats `rows` as a table, with the first column left-aligned and the rest right-aligned."""
    cells = [list(map(escape_control_characters, row)) for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return "\n".join(
        "  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])])
        for first, *rest in cells
    )
