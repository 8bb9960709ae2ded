"""The result of `check` for a model that cannot be run step by step."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from rnnstab.search import Verdict
from rnnstab.storage import PathLike

if TYPE_CHECKING:
    from rnnstab.checking.composite import Parts


@dataclass(frozen=True, eq=False, repr=False)
class BlockReport:
    """The verdict on a model and on its blocks, with no measurements. `print` it to read it."""

    parts: Parts
    window: int | None
    resets_itself: bool
    notes: tuple[str, ...]
    seconds: float

    @property
    def verdict(self) -> Verdict:
        return self.parts.verdict

    def as_dict(self) -> dict[str, Any]:
        """The findings as plain values, as `--json` prints them."""
        from rnnstab.report.records.blocks import unmeasured_record

        return unmeasured_record(self)

    def save_html(self, path: PathLike, name: str = "The model") -> None:
        from rnnstab.report.page import save_page

        save_page(path, [(name, self)])

    def __str__(self) -> str:
        from rnnstab.report.text.terminal import text

        return text("The model", self)

    def __repr__(self) -> str:
        return f"BlockReport({self.verdict.status})"

    def __bool__(self) -> NoReturn:
        raise TypeError("A report has three outcomes; compare its .verdict.status.")
