"""Zips from Stable-Baselines3 and sb3-contrib: the policy's state dict, and its settings."""

import io
import json
from pathlib import Path
from typing import IO, Any

from rnnstab.errors import InputError
from rnnstab.formats.common import files
from rnnstab.formats.common.blocks import Model
from rnnstab.formats.common.options import Options
from rnnstab.formats.torch import checkpoint, storages
from rnnstab.formats.torch.contents import ARGUMENTS, Contents

STOCK_POLICIES = ("sb3_contrib.", "stable_baselines3.")
ACTIONS = "For the actions, add --chain lstm_actor,mlp_extractor.policy_net,action_net."
# The library builds each activation with no arguments.
DEFAULTS = {
    "ELU": ARGUMENTS["elu"],
    "LeakyReLU": ARGUMENTS["leaky_relu"],
    "Hardtanh": ARGUMENTS["hardtanh"],
    "Softplus": ARGUMENTS["softplus"],
    "GELU": ARGUMENTS["gelu"],
}


def read(path: Path, options: Options) -> Model:
    with files.open_zip(path) as archive:
        folder = storages.folder_of(archive, "policy.pth")
        saved = storages.saved(archive.read(f"{folder}policy.pth"))
        settings = {}
        if f"{folder}data" in archive.namelist():
            files.check_bytes(archive.getinfo(f"{folder}data").file_size, files.MAX_TEXT_BYTES)
            settings = json.loads(archive.read(f"{folder}data"))
    found = checkpoint.contents_of(saved)
    if options.weights is None and not any("weight_hh" in name for name in found.tensors):
        raise InputError(
            "this policy has no recurrent layer, so it has no state to be stable in. Those of "
            "sb3-contrib's RecurrentPPO have one."
        )
    _add_heads(found, settings)

    def dump(stream: IO[bytes]) -> None:
        assert saved.dump is not None
        saved.dump(policy := io.BytesIO())
        files.copy_zip(path, {f"{folder}policy.pth": policy.getvalue()}, stream)

    model = found.model("a Stable-Baselines3 zip", options, dump)
    for block in model.blocks:
        if block.name == "lstm_actor" and found.stock and options.chain is None:
            block.notes.append(ACTIONS)
    return model


def _add_heads(found: Contents, settings: Any) -> None:
    """In a stock policy each Linear of the two heads is followed by the one activation.

    Objects are stored as pickles, which are passed over, each with a plain text of its fields.
    """
    if not str(settings.get("policy_class", {}).get("__module__")).startswith(STOCK_POLICIES):
        return
    named = settings.get("policy_kwargs", {}).get("activation_fn")
    activation = "torch.nn.modules.activation.Tanh"
    if named is not None:
        activation = str(named).removeprefix("<class '").removesuffix("'>")
    for head in ("mlp_extractor.policy_net", "mlp_extractor.value_net"):
        found.add_module(head, "torch.nn.modules.container.Sequential", {})
        index = 0
        while f"{head}.{index}.weight" in found.tensors:
            found.add_module(f"{head}.{index}", "torch.nn.modules.linear.Linear", {})
            layer = found.add_module(f"{head}.{index + 1}", activation, {})
            layer.settings |= DEFAULTS.get(layer.kind, {})
            index += 2
