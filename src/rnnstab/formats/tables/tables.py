"""Delimited text as people and spreadsheets save it."""

import csv
import io
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.intervals import Array

SEPARATORS = "\t;|,"
GAPS = {"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "missing", "-", "--", "–", "?", "."}
SPACES = " \xa0\u202f'’"
GROUPED = {
    ".": re.compile(rf"[+-]?[1-9]\d{{0,2}}([,{SPACES}]\d{{3}})+(\.\d*)?"),
    ",": re.compile(rf"[+-]?[1-9]\d{{0,2}}([.{SPACES}]\d{{3}})+(,\d*)?"),
}
SHEET_ERROR = re.compile(r"#(DIV/0|VALUE|REF|NUM|NULL)!|#NAME\?")
SAMPLE_LINES = 200
HEAD_LINES, OVERLAP = 1000, 500


class Table(NamedTuple):
    """The rows that are not comments, and the line of each. An empty row is an empty list."""

    rows: list[list[str]]
    lines: list[int]
    separator: str


def read_table(path: Path) -> Table:
    return _table(_text(path))


def read_long_table(path: Path) -> tuple[Table, list[files.Tensor]]:
    """The first rows, and the columns of all others if they are regular, which is far faster."""
    text = _text(path)
    lines = text.rstrip("\n").split("\n")
    if len(lines) > HEAD_LINES:
        head = _table("\n".join(lines[:HEAD_LINES]))
        # Taking the head's last rows too shows that the samples have begun before it ends.
        if bulk := _bulk(lines[HEAD_LINES - OVERLAP :], head):
            return head, [column[OVERLAP:] for column in bulk]
    return _table(text), []


def _bulk(lines: list[str], head: Table) -> list[files.Tensor]:
    """Columns of floats or of text. None at all if any line needs a closer look."""
    columns = zip(*head.rows[-OVERLAP:], strict=False)
    is_text = [not any(is_gap(cell) or is_number(cell) for cell in cells) for cells in columns]
    if all(is_text) or decimal_mark(head.rows) != "." or not all(lines):
        return []
    kinds = [(str(k), "O" if text else "f8") for k, text in enumerate(is_text)]
    try:
        separator = head.separator.strip(" ") or None
        rows = np.loadtxt(lines, kinds, comments=None, delimiter=separator, quotechar='"')
    except ValueError:
        return []
    # Comments and totals could hide in a first column of text, so it must hold dates.
    if is_text[0] and not np.strings.isdigit(rows["0"].astype("U1")).all():
        return []
    return [rows[name] for name, _ in kinds] if len(rows) == len(lines) else []


def _text(path: Path) -> str:
    # Only a heading can hold what is not ASCII, so a byte of another encoding does no harm.
    text = files.read_text(path, errors="replace")
    if "\0" in text[:4]:
        raise InputError(files.NOT_UTF8)
    return text.replace("−", "-")


def _table(text: str) -> Table:
    declared = re.match(r'"?sep=(.)"?.*', text)
    text = text[declared.end() :] if declared else text
    separator = declared[1] if declared else _separator(text)
    if separator == " ":
        text = text.replace("\t", " ")
    raw = io.StringIO(text).readlines()
    reader = csv.reader(raw, delimiter=separator, skipinitialspace=True)
    rows, lines = [], []
    for row in reader:
        if row and row[0].startswith("#") and not (is_gap(row[0]) or SHEET_ERROR.match(row[0])):
            continue
        quoted_gap = row == [""] and separator != " " and '""' in raw[reader.line_num - 1]
        rows.append(row if quoted_gap else trimmed(row))
        lines.append(reader.line_num)
    return Table(rows, lines, separator)


def trimmed(row: list[str]) -> list[str]:
    while row and not row[-1].strip():
        row.pop()
    return row


def _separator(text: str) -> str:
    """The first separator that the rows have. A comma goes last: it may be a decimal mark."""
    head = [line.strip(" ") for line in text.split("\n", SAMPLE_LINES)[:SAMPLE_LINES]]
    bare = [re.sub(r'"[^"]*"', "q", line) for line in head if line and not line.startswith("#")]
    # Titles may hold any punctuation, so rows with words count only if all have them.
    plain = [line for line in bare if re.search(r"\d", line) and not re.search(r"[^\W\d]{2}", line)]
    body = plain if len(plain) > len(bare) / 4 else bare
    counts = Counter(mark for line in body for mark in SEPARATORS if mark in line.rstrip("\t"))
    lone = [line for line in body if re.fullmatch(r"[-+]?\d+,\d+([eE][-+]?\d+)?", line)]
    for mark in SEPARATORS[:-1]:
        if counts[mark] and counts[mark] >= min(counts[","] - len(lone), len(body) / 2):
            return mark
    if lone and len(lone) == counts[","] and not any("." in line for line in body):
        # One column with decimal commas, if one name heads it or digits such as ",05" show it.
        above = bare[: bare.index(lone[0])]
        one_name = above and not any("," in line for line in above) and above[-1] not in body
        if one_name or any(re.search(r"^-0,|,0\d", line) for line in lone):
            return ";"
    spaced = [line for line in body if re.search(r"[\dq] +[-+.\dq]", line)]
    if spaced and len(spaced) >= len(body) / 2 and (not counts[","] or _decimal_commas(spaced)):
        return " "
    return ","


def _decimal_commas(lines: list[str]) -> bool:
    words = (word for line in lines for word in line.split())
    return all(re.fullmatch(r"[-+]?\d+(,\d+)?([eE][-+]?\d+)?", word) for word in words)


def is_gap(cell: str) -> bool:
    return cell.strip().lower() in GAPS


def _number(cell: str, decimal: str) -> float | None:
    text = cell.strip()
    if GROUPED[decimal].fullmatch(text):
        text = re.sub(rf"[^\d+\-{decimal}]", "", text)
    if "_" in text or (decimal == "," and "." in text):
        return None
    try:
        return float(text.replace(decimal, "."))
    except ValueError:
        return None


def spelt(number: float) -> str:
    return repr(number).removesuffix(".0")


def is_number(cell: str) -> bool:
    return not is_gap(cell) and any(_number(cell, mark) is not None for mark in ".,")


def decimal_mark(rows: Sequence[Sequence[str]]) -> str | None:
    """The mark that some cell shows beyond doubt. None if all could be read either way."""
    if not any("," in cell for row in rows for cell in row):
        return "."
    for cell in (cell for row in rows for cell in row):
        readable = [mark for mark in ".," if _number(cell, mark) is not None]
        if len(readable) == 1:
            return readable[0]
    return None


def numbers(cells: Sequence[str], lines: Sequence[int], decimal: str | None) -> Array:
    """`cells` as floats, with NaN for gaps."""
    if decimal == "." and "_" not in "".join(cells):
        try:
            return np.array(cells, dtype=np.float64)
        except ValueError:
            pass
    values = np.full(len(cells), np.nan)
    for index, cell in enumerate(cells):
        if is_gap(cell):
            continue
        readings = {_number(cell, mark) for mark in decimal or ".,"}
        if len(readings) > 1:
            raise InputError(
                f"line {lines[index]}: {cell!r:.40} could hold a decimal mark or a thousands "
                "separator. Save numbers with a decimal point and no separators."
            )
        if None in readings:
            raise InputError(
                f"line {lines[index]}: {cell!r:.40} is not a number. Correct it or remove the row."
            )
        values[index] = readings.pop()
    return values
