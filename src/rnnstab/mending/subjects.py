"""What there is to mend in a model file: the whole model, or its blocks and what reaches them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from rnnstab.box import Box
from rnnstab.errors import InputError
from rnnstab.formats.common.options import Options
from rnnstab.formats.common.whole import Whole
from rnnstab.formats.loading import WHOLE, blocks_of, network_of, opened
from rnnstab.graphs.flow import Unmodelled
from rnnstab.graphs.ranges import Reach, reaches
from rnnstab.networks import Network
from rnnstab.networks.base import FULL_SCALE
from rnnstab.storage import PathLike

ONE_BLOCK = "To mend one block on inputs of its own, choose it with --layer"


class Subjects(NamedTuple):
    """The `networks` by name. They are blocks `inside` a model if that model is no network."""

    networks: dict[str, Network]
    inside: Whole | None = None

    @property
    def input_size(self) -> int:
        """Of what an input range is about."""
        if self.inside is not None:
            return len(self.inside.wiring.inputs)
        return next(iter(self.networks.values())).input_size

    def played_at(self, sample_rate: float | None) -> "Subjects":
        if sample_rate is None:
            return self
        rated = {name: net.replace(sample_rate=sample_rate) for name, net in self.networks.items()}
        return self._replace(networks=rated)

    def ranges(self, input_range: Any) -> dict[str, Any]:
        """What each network receives. A block that starts afresh in every step has no entry."""
        if self.inside is None:
            return dict.fromkeys(self.networks, input_range)
        own = self.inside.settings.get("input_range", FULL_SCALE)
        box = Box.of(own if input_range is None else input_range).for_channels(self.input_size)
        loops = reaches(self.inside.wiring, box.interval)
        stock = {layer.fingerprint for net in self.networks.values() for layer in net.layers}
        for loop in loops:
            if _fingerprint(loop) not in stock:
                cause = f"the loop through {loop.layer.name} is no stock layer"
            elif loop.break_in:
                cause = f"{loop.break_in} in front of {loop.layer.name} can keep runs apart"
            else:
                continue
            raise InputError(f"The model cannot be mended, since {cause}. {ONE_BLOCK}.")
        ranges = {}
        for name, net in self.networks.items():
            if found := [r.inputs for r in loops if _fingerprint(r) == net.layers[0].fingerprint]:
                low, high = np.min([x.low for x in found], 0), np.max([x.high for x in found], 0)
                ranges[name] = Box(low, high)
        return ranges


def _fingerprint(loop: Reach) -> str | None:
    return None if loop.cell is None else loop.cell.network.fingerprint


def subjects(source: PathLike, keywords: Mapping[str, Any]) -> Subjects:
    """A whole model goes by the name of its block, if it has only one."""
    options = Options(**keywords)
    with opened(source, options) as model:
        if model.whole is None or options.layer is not None:
            return Subjects(blocks_of(model, options))
        try:
            whole = model.whole()
        except Unmodelled as error:
            raise InputError(f"the whole model is not read, since {error}. {ONE_BLOCK}.") from None
        try:
            if not whole.backwards:
                name = model.blocks[0].name if len(model.blocks) == 1 else WHOLE
                return Subjects({name: network_of(model, whole, options)})
        except Unmodelled as error:
            if not model.blocks:
                raise InputError(f"the model cannot be mended, since {error}.") from None
        return Subjects(blocks_of(model, options), whole)
