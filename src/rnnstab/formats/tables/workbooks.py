"""The table in an Excel workbook."""

import re
from pathlib import Path

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.tables import tables

_FEWEST_ROWS = 3  # of numbers, in a sheet that is more than a cover or notes
_CELL_BYTES = 32  # that calamine takes for each cell of a sheet's rectangle, empty or not


def read_table(path: Path) -> tables.Table:
    """The one visible sheet that holds numbers, with its cells as a CSV would spell them."""
    from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

    _check_size(path)
    sheets = {}
    with path.open("rb") as stream:
        book = CalamineWorkbook.from_filelike(stream)
    for sheet in book.sheets_metadata:
        if sheet.typ == SheetTypeEnum.WorkSheet and sheet.visible == SheetVisibleEnum.Visible:
            content = book.get_sheet_by_name(sheet.name, load_merged_cells=False)
            rows = content.to_python(skip_empty_area=False)
            sheets[sheet.name] = [tables.trimmed(list(map(_spelt, row))) for row in rows]
    sizes = {name: sum(any(map(tables.is_number, r)) for r in sheets[name]) for name in sheets}
    if len(filled := [name for name in sheets if sizes[name] >= _FEWEST_ROWS]) > 1:
        raise InputError(
            f"several sheets hold numbers ({files.listing(filled)}). Hide the others, or save the "
            "one that you want as CSV."
        )
    cells = sheets[max(sheets, key=sizes.__getitem__)]
    while not any(row and row[0] for row in cells) and any(cells):
        cells = [row[1:] for row in cells]  # a margin
    return tables.Table(cells, list(range(1, len(cells) + 1)), "\t")


def _spelt(cell: object) -> str:
    if isinstance(cell, bool):
        return str(int(cell))
    return tables.spelt(cell) if isinstance(cell, float) else str(cell).replace("−", "-")


def _check_size(path: Path) -> None:
    with files.open_zip(path) as archive:
        if "xl/workbook.xml" not in archive.namelist():
            raise InputError("this archive is no .xlsx workbook. Save the signal as CSV or .npy.")
        files.check_bytes(sum(m.file_size for m in archive.infolist()), files.MAX_TEXT_BYTES)
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                cells = re.findall(rb"""\br=["']([A-Z]+)(\d+)["'][^>/]*>""", archive.read(name))
                last = max({(len(c), c) for c, _ in cells}, default=(0, b""))[1]
                width = sum((letter - 64) * 26**k for k, letter in enumerate(reversed(last)))
                height = max((int(row) for _, row in cells), default=0)
                files.check_bytes(_CELL_BYTES * width * height)
