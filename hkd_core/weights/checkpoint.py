"""Finds the tensors in a user's file, without running any code from it."""

import argparse
import pickle
import re
import zipfile
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from hkd.errors import HkdError, InvalidInput, listing
from hkd_core.weights.architecture import State
from hkd_core.weights.file import read_info

# In order of preference. The averaged weights come first, as they do in timm's own loader.
ENTRIES = ("state_dict_ema", "model_ema", "state_dict", "model_state_dict", "model")
WAY_OUT = "Save the weights alone, with torch.save(model.state_dict(), path) or as safetensors."


class _Ignored:
    """Is unpickled in place of a harmless object, so that not even its class's code runs."""

    def __init__(self, *arguments: object) -> None:
        pass

    def __setstate__(self, state: object) -> None:
        pass


# What training scripts keep beside the weights: scores, folders, times.
_BYSTANDERS = [
    *(
        f"numpy.{core}.multiarray.{name}"
        for core in ("core", "_core")
        for name in ("scalar", "_reconstruct")
    ),
    *(
        f"{module}.{name}"
        for module in ("pathlib", "pathlib._local")
        for name in ("PosixPath", "WindowsPath")
    ),
    "numpy.dtype",
    "numpy.ndarray",
    "datetime.datetime",
    "datetime.timedelta",
]
_ALLOWED: list[Any] = [argparse.Namespace, *((_Ignored, name) for name in _BYSTANDERS)]


@dataclass(frozen=True)
class Checkpoint:
    state: State
    recorded: dict[str, Any] = field(default_factory=dict)
    """What the file says of itself, by the names of `WeightsInfo`'s fields. Not validated."""


def read_checkpoint(path: Path) -> Checkpoint:
    """The format is told from the content, since an upload has no name."""
    with path.open("rb") as file:
        head = file.read(9)
    if head.startswith(b"PK\x03\x04"):
        _check_zip(path)
    elif head[8:] == b"{":
        return _read_safetensors(path)
    elif head.startswith(pickle.PROTO):
        # torch.load reads these only with `weights_only=False`.
        raise _holds_code("a bare pickle, as torch.save wrote before PyTorch 1.6")
    else:
        raise _unreadable(
            "it is neither safetensors nor a PyTorch checkpoint. A compressed file must be "
            "unpacked, and a Git LFS pointer replaced by the file that it points to"
        )
    content = _unpickle(path)
    state = _find_state(content)
    _check_tensors(state, path.stat().st_size)
    return Checkpoint(state, _training_arguments(content))


def _read_safetensors(path: Path) -> Checkpoint:
    try:
        state = load_file(path)
    except SafetensorError as error:
        raise _unreadable("this safetensors file is damaged or cut short") from error
    _check_tensors(state, path.stat().st_size)
    with suppress(HkdError):
        return Checkpoint(state, read_info(path).model_dump())
    return Checkpoint(state)


def _check_zip(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            members = archive.infolist()
    except (zipfile.BadZipFile, NotImplementedError, ValueError) as error:
        raise _unreadable("this checkpoint is damaged or cut short") from error
    names = {PurePosixPath(member.filename).name for member in members}
    if names & {"archive_format", "serialized_exported_program.json"}:
        raise _holds_code("an exported program (.pt2)")
    if "constants.pkl" in names:
        raise _holds_code("a TorchScript archive")
    # torch.save never compresses, and torch.load would inflate a member of any size.
    if "data.pkl" not in names or sum(m.file_size for m in members) > path.stat().st_size:
        raise _unreadable("it is a zip archive that torch.save did not write. Unpack it first")


def _unpickle(path: Path) -> object:
    try:
        # Given a path, torch.load would choose a reader by its suffix.
        with path.open("rb") as file, torch.serialization.safe_globals(_ALLOWED):
            return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # a damaged pickle can raise anything
        if refused := re.search(r"GLOBAL ([\w.]{1,200})", str(error)):
            raise _holds_code(f"a whole pickled model, or another object ({refused[1]})") from error
        raise _unreadable(
            "it is damaged, or torch.save did not write it with its default pickle protocol"
        ) from error


def _find_state(content: object, depth: int = 3) -> State:
    if not isinstance(content, dict) or not depth:
        raise _unreadable("it holds no state dict")
    for name in ENTRIES:
        if isinstance(content.get(name), dict) and content[name]:
            return _find_state(content[name], depth - 1)
    nested = {str(name): entry for name, entry in content.items() if _is_state(entry)}
    if len(nested) > 1:
        raise _unreadable(f"it holds several state dicts ({listing(nested)})")
    if nested:
        return _find_state(nested.popitem()[1], depth - 1)
    return {k: v for k, v in content.items() if isinstance(k, str) and isinstance(v, Tensor)}


def _is_state(entry: object) -> bool:
    values = entry.values() if isinstance(entry, dict) else ()
    return bool(values) and all(isinstance(value, Tensor) for value in values)


def _check_tensors(state: State, file_bytes: int) -> None:
    if not state:
        raise _unreadable("it holds no state dict")
    odd = [
        key
        for key, tensor in state.items()
        if tensor.layout != torch.strided or tensor.is_meta or tensor.is_quantized
    ]
    if odd:
        raise _unreadable(f"these tensors are sparse, quantised or without data: {listing(odd)}")
    # A view costs no bytes in the file, and may cost any number once it is copied.
    if sum(tensor.numel() for tensor in state.values()) > 2 * file_bytes:
        raise _unreadable("its tensors claim more values than it holds")


def _training_arguments(content: Any) -> dict[str, Any]:
    """What timm's training script, or one derived from it, was told."""
    if not isinstance(content.get("args"), argparse.Namespace):
        return {}
    arguments = vars(content["args"])
    recorded = {"architecture": arguments.get("model"), "image_size": arguments.get("img_size")}
    match arguments.get("input_size"):
        case [_, height, width]:
            recorded["image_size"] = (height, width)
        case int(side):
            recorded["image_size"] = side
    for name in ("mean", "std"):
        match arguments.get(name):
            case [one]:
                recorded[name] = (one, one, one)
            case other:
                recorded[name] = other
    return recorded


def _unreadable(cause: str) -> InvalidInput:
    return InvalidInput("unreadable_weights", f"The file cannot be used: {cause}. {WAY_OUT}")


def _holds_code(what: str) -> InvalidInput:
    return InvalidInput(
        "unsafe_weights", f"The file holds {what}, and loading that could run code. {WAY_OUT}"
    )
