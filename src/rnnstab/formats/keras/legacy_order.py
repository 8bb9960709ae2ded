"""Put a layer's arrays from an `.h5` file in order, by name: the file lists frozen ones last."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rnnstab.formats.keras.layers import Entry, cells_of, sides_of

ROLES = ("kernel", "recurrent_kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
NAME = re.compile(rf"(?P<folder>.*)/(?P<role>{'|'.join(ROLES)})(?P<count>_\d+)?(:0)?", re.DOTALL)


class _Owner(NamedTuple):
    """A cell, by the patterns that the folders on its path match."""

    folders: list[str]
    frozen: bool

    def owns(self, folder: str) -> bool:
        return all(re.search(f"/({pattern})/", f"{folder}/") for pattern in self.folders)


def ordered(names: list[str], entry: Entry) -> list[str]:
    """`names` cell by cell, as the config lists them, and within each in the order of `ROLES`."""
    groups: dict[tuple[str, str | None], dict[str, str]] = {}
    for name in names:
        if not (found := NAME.fullmatch(name)):
            return names  # not a stock layer's
        groups.setdefault((found["folder"], found["count"]), {})[found["role"]] = name
    keys, owners = list(groups), list(_owners(entry))
    if len(keys) == len(owners) > 1:
        claims = [[key for key in keys if owner.owns(key[0])] for owner in owners]
        named = [claim[0] for claim in claims if len(claim) == 1]
        if len(set(named)) == len(keys):
            keys = named
        else:  # old files number their cells without naming them, so go by Keras's own rule
            listed = sorted(range(len(owners)), key=lambda index: owners[index].frozen)
            keys = [keys[listed.index(index)] for index in range(len(owners))]
    return [groups[key][role] for key in keys for role in ROLES if role in groups[key]]


def _owners(entry: Entry) -> Iterator[_Owner]:
    for direction, side in sides_of(entry).items():
        cells = cells_of(side)
        for cell in cells:
            folders = [f"({direction}_)?{_name(side)}|{direction}_[^/]*"] if direction else []
            folders += [_name(cell)] * (len(cells) > 1)
            trainable = all(e["config"].get("trainable", True) for e in (entry, side, cell))
            yield _Owner(folders, not trainable)


def _name(entry: Entry) -> str:
    return re.escape(str(entry["config"].get("name")))
