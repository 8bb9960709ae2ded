"""A report for the terminal."""

import textwrap
from collections.abc import Collection
from typing import TYPE_CHECKING

from rnnstab.checking.result import Report
from rnnstab.phrases import printable
from rnnstab.report.text.sections import layout
from rnnstab.report.text.wording import Row

if TYPE_CHECKING:
    from rnnstab.checking.unmeasured import BlockReport

WIDTH = 100
_LABEL_WIDTH = 14


def text(
    name: str, report: "Report | BlockReport", width: int = WIDTH, saved: Collection[str] = ()
) -> str:
    """The report on the model called `name`, wrapped to `width` columns."""

    def wrapped(lead: str, sentences: str) -> list[str]:
        return textwrap.wrap(
            printable(sentences),
            width,
            initial_indent=lead,
            subsequent_indent=" " * len(lead),
            break_long_words=False,
            break_on_hyphens=False,
        )

    def listed(rows: list[Row]) -> list[str]:
        leads = ((f"  {label:{_LABEL_WIDTH}}" if label else "  - ", said) for label, said in rows)
        return [line for lead, sentences in leads for line in wrapped(lead, sentences)]

    found, lines = layout(report, saved), []
    if found.preface:
        lines += [*wrapped("", f"{name}: {found.preface}"), ""]
    if found.findings:
        lines += [printable(f"{name}: " * (not lines) + found.tally)]
        for finding in found.findings:
            lines += listed([(finding.kind.capitalize(), f"{finding.what} {finding.cause}")])
            lines += listed([("  cure", finding.cure)] if finding.cure else [])
        lines += [""]
    lines += [printable(f"{'Verdict' if lines else name}: {found.status.upper()} {found.scope}")]
    lines += wrapped("", found.meaning if found.findings else f"{found.meaning} {found.tally}")
    for title, rows in found.sections:
        lines += ["", title] if title else [""]
        lines += listed(rows)
    return "\n".join(lines)
