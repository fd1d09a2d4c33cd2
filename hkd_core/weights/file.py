"""A weights file: safetensors in timm's keys, with a `WeightsInfo` as JSON in its metadata."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from safetensors import SafetensorError, safe_open

from hkd.errors import HkdError
from hkd.resources import WeightsInfo

if TYPE_CHECKING:
    from torch import Tensor

VERSION = 1
# The only entry: safetensors writes several in no fixed order, which would change a file's hash.
METADATA_KEY = "hkd"


def save_weights(path: Path, state_dict: Mapping[str, "Tensor"], info: WeightsInfo) -> None:
    import torch
    from safetensors.torch import save_file

    # Copies, because safetensors refuses channels-last tensors and those that share memory.
    tensors = {
        key: tensor.detach().to("cpu", memory_format=torch.contiguous_format, copy=True)
        for key, tensor in state_dict.items()
    }
    record = {"version": VERSION, **info.model_dump(mode="json")}
    save_file(tensors, path, metadata={METADATA_KEY: json.dumps(record)})


def load_weights(path: Path) -> tuple[dict[str, "Tensor"], WeightsInfo]:
    from safetensors.torch import load_file

    info = read_info(path)
    return load_file(path), info


def read_info(path: Path) -> WeightsInfo:
    """Reads the header alone, and does not import torch."""
    try:
        with safe_open(path, framework="numpy") as file:
            record = dict(json.loads((file.metadata() or {})[METADATA_KEY]))
        if (version := record.pop("version")) == VERSION:
            return WeightsInfo.model_validate(record)
    except (SafetensorError, KeyError, TypeError, ValueError) as error:
        raise HkdError(
            "unreadable_weights",
            "The weights file is damaged, or hkd did not write it. Upload the model again.",
        ) from error
    raise HkdError(
        "unreadable_weights",
        f"The weights file has format {version}, and this hkd reads {VERSION}. Upgrade hkd.",
    )
