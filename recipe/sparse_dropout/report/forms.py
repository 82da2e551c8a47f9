"""A table as text, CSV, Markdown or LaTeX. Its first and last columns are text, and stay so in each."""

import csv
import io
import re
from collections.abc import Callable, Sequence

from ..core.tables import aligned

Rows = Sequence[Sequence[str]]
LATEX = {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
}


def _text(rows: Rows) -> str:
    return aligned(rows, left=(0, len(rows[0]) - 1))


def _csv(rows: Rows) -> str:
    """A spreadsheet would run a name that starts like a formula."""
    buffer = io.StringIO()
    safe = ([re.sub(r"^(?=[=+\-@\t\r])", "'", row[0]), *row[1:]] for row in rows)
    csv.writer(buffer, lineterminator="\n").writerows(safe)
    return buffer.getvalue().rstrip("\n")


def _markdown(rows: Rows) -> str:
    lines = [
        "| " + " | ".join(re.sub(r"[\\`*_\[\]<>|&~$!#]", r"\\\g<0>", " ".join(c.split())) for c in row) + " |"
        for row in rows
    ]
    return "\n".join([lines[0], "|---|" + "--:|" * (len(rows[0]) - 2) + "---|", *lines[1:]])


def _latex(rows: Rows) -> str:
    def escaped(cell: str) -> str:
        return "".join(LATEX.get(c) or (f"\\{c}" if c in "&%$#_{}" else c) for c in " ".join(cell.split()))

    lines = [" & ".join(map(escaped, row)) + r" \\" for row in rows]
    columns = "l" + "r" * (len(rows[0]) - 2) + "l"
    return "\n".join(
        [rf"\begin{{tabular}}{{{columns}}}", r"\hline", lines[0], r"\hline", *lines[1:], r"\hline", r"\end{tabular}"]
    )


FORMS: dict[str, Callable[[Rows], str]] = {"text": _text, "csv": _csv, "markdown": _markdown, "latex": _latex}
