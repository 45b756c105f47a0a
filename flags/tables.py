"""Tables and quantities, as they go to standard output."""

from collections.abc import Mapping, Sequence

from tqdm import tqdm


def readable_bytes(count: float | None) -> str:
    """Returns a size such as "1.20MB", or "unknown" for None."""
    if count is None:
        return "unknown"
    return tqdm.format_sizeof(count, "B") if count >= 1000 else f"{count:.0f}B"


def print_table(rows: Sequence[Mapping[str, str]]) -> None:
    """Prints rows in aligned columns. The keys of the first row are the headings."""
    lines = [list(rows[0]), *(list(row.values()) for row in rows)]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        print("  ".join(cell.rjust(width) for cell, width in zip(line, widths, strict=True)))
