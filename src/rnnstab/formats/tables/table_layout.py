"""Find the header and the samples of a table, among titles, units and totals."""

import itertools
import re
from collections import Counter

from rnnstab.errors import InputError
from rnnstab.formats.tables import tables

DATE = re.compile(r"\d{1,4}([-/.])\w{1,9}\1\d{1,4}([ T].*)?|\d{4}-\d\d|\d\d?:\d\d.*")
NEARLY_A_NUMBER = re.compile(r"[-+]?\d[\d.,]*\D?[\d.,]*")
REMARK = re.compile(r"(^|\s)[-+]?\d*[.,]\d+(e[-+]?\d+)?(\s|$)")  # as in "about 0.47"
UNIT = re.compile(
    r"[\[(].*[\])]|[-–%]?|[mµμuknMG]?(s|V|A|W|Wh|m|g|Hz|Pa|bar|Nm?|K|J|l|rad)(/\w+.?)?"
    r"|\W[CF]|deg ?[CF]?|secs?|seconds|min|h|volts?|dB|rpm|ppm|psi"
)
SUMMARY = re.compile(r"(grand |sub ?)?(total|sum|mean|average)s?")
NO_NUMBERS = "no row holds numbers. Give CSV, TSV, .npy or WAV with a sample a row."

Row = list[str]


def plain(name: str) -> str:
    """A name without its letter case and punctuation."""
    return " ".join(re.findall(r"[^\W_]+", name.casefold())) or name.strip()


def is_word(cell: str) -> bool:
    """Whether a cell is text, and no gap, date, mistyped number or spreadsheet error."""
    text = cell.strip()
    patterns = (DATE, NEARLY_A_NUMBER, tables.SHEET_ERROR)
    return any(map(str.isalpha, text)) and not (
        tables.is_gap(text) or tables.is_number(text) or any(p.fullmatch(text) for p in patterns)
    )


def _is_labels(row: Row) -> bool:
    return any(map(is_word, row)) and all(is_word(c) or not re.search(r"\d", c) for c in row)


def _is_units(row: Row) -> bool:
    return row != [""] and all(UNIT.fullmatch(cell.strip()) for cell in row)


def is_footer(row: Row) -> bool:
    rule = not all(map(tables.is_gap, row)) and not re.search(r"\w", "".join(row))
    return not row or rule or _is_labels(row) or bool(SUMMARY.fullmatch(plain(row[0])))


def top(rows: list[Row]) -> tuple[int | None, int]:
    """The row that names the columns, if any, and the row where the samples start."""
    numeric = (k for k, row in enumerate(rows) if any(map(tables.is_number, row)))
    samples = list(itertools.islice(numeric, tables.SAMPLE_LINES))
    if not samples:
        raise InputError(NO_NUMBERS)
    typical = [rows[k] for k in samples[len(samples) // 2 :]]
    width = Counter(map(len, typical)).most_common(1)[0][0]
    words = Counter(k for row in typical for k, cell in enumerate(row) if is_word(cell))

    def fits(row: Row) -> bool:
        """A line such as `Rate,48000` has a word where the samples have none."""
        cells = enumerate(row[:width])
        return not any(is_word(cell) and 2 * words[k] < len(typical) for k, cell in cells)

    first = next((k for k in samples if fits(rows[k])), samples[0])
    below = next((rows[k] for k in samples if k > first), None)
    if below is not None and _counts_columns(rows[first], below):
        return first, first + 1
    header = _header(rows[:first], width)
    if header is None:
        while first and rows[first - 1] and not any(map(is_word, rows[first - 1])):
            first -= 1  # the series starts with gaps
        return None, first
    if width == 1 and header and len(rows[header - 1]) == 1 and REMARK.search(rows[header][0]):
        return header - 1, header  # it may be a mistyped sample, so it is refused as one
    start = header + 1
    while start < first and (_is_labels(rows[start]) or _is_units(rows[start])):
        start += 1
    return header, start


def _header(above: list[Row], width: int) -> int | None:
    """The last row of names that is as wide as the samples, or else the widest."""
    header = None
    for k, row in enumerate(above):
        wide = header is not None and len(above[header]) >= width
        title = len(row) == 1 < width and len(row[0].split()) > 2
        # Names may be numbers, as in `time,0,1`.
        numbered = k == len(above) - 1 and len(row) >= width and any(map(is_word, row))
        numbered = numbered and not wide and _are_channels(row[1:])
        if title or not (_is_labels(row) or numbered):
            continue
        if header is None or (
            len(row) >= min(len(above[header]), width) and not (wide and _is_units(row))
        ):
            header = k
    return header


def _are_channels(cells: Row) -> bool:
    return all(is_word(cell) or cell.strip().isdigit() for cell in cells)


def _counts_columns(row: Row, below: Row) -> bool:
    """Whether a row is the header that pandas gives to unnamed columns: `0,1` or `,0,1`."""
    labels = [cell.strip() for cell in row]
    counted = [str(k) for k in range(len(labels))]
    if len(labels) < 2 or labels not in (["", *counted[:-1]], counted) or labels == below:
        return False
    return not labels[0] or not all(cell.strip().isdigit() for cell in below)
