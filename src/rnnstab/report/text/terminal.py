"""A report for the terminal."""

import textwrap
from collections.abc import Collection
from typing import TYPE_CHECKING

from rnnstab.checking.result import Report
from rnnstab.phrases import printable
from rnnstab.report.text.sections import findings

if TYPE_CHECKING:
    from rnnstab.checking.unmeasured import BlockReport

WIDTH = 100
_LABEL_WIDTH = 14


def text(
    name: str, report: "Report | BlockReport", width: int = WIDTH, saved: Collection[str] = ()
) -> str:
    """The findings on the block called `name`, wrapped to `width` columns."""

    def wrapped(lead: str, sentences: str) -> list[str]:
        return textwrap.wrap(
            printable(sentences),
            width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )

    found = findings(report, saved)
    lines = [
        printable(f"{name}: {found.status.upper()} {found.scope}"),
        *wrapped("", found.meaning),
    ]
    for title, rows in found.sections:
        lines += ["", title] if title else [""]
        for label, sentences in rows:
            lines += wrapped(f"  {label:{_LABEL_WIDTH}}" if label else "  - ", sentences)
    return "\n".join(lines)
