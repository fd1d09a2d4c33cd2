"""Turns a user's checkpoint into a weights file, whole or not at all."""

from collections import Counter
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from pydantic import ValidationError

from hkd.errors import InvalidInput, listing
from hkd.resources import WeightsInfo
from hkd.spec import height_width
from hkd_core.models.create import restore
from hkd_core.weights.architecture import (
    Size,
    State,
    differing_keys,
    impossible_size,
    published_config,
    published_size,
    skeleton,
)
from hkd_core.weights.checkpoint import read_checkpoint
from hkd_core.weights.file import save_weights
from hkd_core.weights.match import closest_reading
from hkd_core.weights.mismatch import mismatch


def convert(upload: Path, info: WeightsInfo, out: Path) -> WeightsInfo:
    """Writes `out`, and returns `info` with what it left out filled in.

    The first of these to give a value wins: the user, the file's own record, the library whose
    layout it has, timm's published settings.
    """
    name = info.architecture
    published_config(name)
    checkpoint = read_checkpoint(upload)
    recorded = _recorded(checkpoint.recorded, name)
    _check_order(info.classes, recorded.classes)
    info = _fill(info, recorded.model_dump())
    _check_classes(info.classes)
    _check_normalisation(info)

    size = height_width(info.image_size or published_size(recorded.architecture))
    model = skeleton(name, len(info.classes), size)
    reading = closest_reading(checkpoint.state, model, size)
    if differing_keys(reading.state, model.state_dict()):
        raise mismatch(reading, name, len(info.classes), size)

    config = published_config(recorded.architecture)
    published: dict[str, Any] = {"mean": config.mean, "std": config.std}
    published["image_size"] = size[0] if size[0] == size[1] else size
    info = _fill(info, published | (reading.layout.implied if reading.layout else {}))
    save_weights(out, _cast(reading.state, model.state_dict()), info)
    try:
        _check_forward(out, size)
    except BaseException:
        out.unlink()
        raise
    return info


def _fill(info: WeightsInfo, defaults: dict[str, Any]) -> WeightsInfo:
    given = {field: value for field, value in info.model_dump().items() if value}
    return WeightsInfo.model_validate({"classes": [], **defaults, **given})


def _recorded(fields: dict[str, Any], name: str) -> WeightsInfo:
    """The valid part of the file's record. Its architecture is `name`, with a tag if either has."""
    record = WeightsInfo(architecture=name, classes=[])
    for field, value in fields.items():
        with suppress(ValidationError):
            record = WeightsInfo.model_validate(record.model_dump() | {field: value})
    try:
        own = published_config(record.architecture).architecture
    except InvalidInput:  # another library's name for it
        return record.model_copy(update={"architecture": name})
    # Some architectures have the same keys and shapes, and compute other things.
    if own != published_config(name).architecture:
        raise InvalidInput(
            "weights_mismatch",
            f"architecture: the file records that it is {own}, not {name}. Name that one, "
            "or, if the record is wrong, save the state dict alone.",
        )
    return record.model_copy(update={"architecture": name}) if "." in name else record


def _check_order(given: list[str], recorded: list[str]) -> None:
    if given != recorded and sorted(given) == sorted(recorded):
        raise InvalidInput(
            "invalid_classes",
            f"classes: the file records them in another order ({listing(recorded)}). "
            "Leave classes out to use the file's.",
        )


def _check_classes(classes: list[str]) -> None:
    if repeated := [name for name, count in Counter(classes).items() if count > 1]:
        raise InvalidInput(
            "invalid_classes",
            f"classes: these are named more than once: {listing(repeated)}. "
            "Classes are matched by name, so give each output its own.",
        )
    if len(classes) == 1:
        raise InvalidInput(
            "invalid_classes",
            "classes: a model needs two or more, with one output each. If it has a single output, "
            "remove its head and leave classes out, to have it adapted to a dataset.",
        )


def _check_normalisation(info: WeightsInfo) -> None:
    for field, values in (("mean", info.mean), ("std", info.std)):
        if values and max(values) > 1:
            raise InvalidInput(
                "invalid_normalisation",
                f"{field}: it applies to pixels from 0 to 1. "
                "Divide values meant for 0 to 255 by 255.",
            )


def _cast(state: State, shapes: State) -> State:
    """In the model's own types: half precision becomes float32."""
    quantised = [
        key
        for key, expected in shapes.items()
        if expected.is_floating_point() and not state[key].is_floating_point()
    ]
    if quantised:
        raise InvalidInput(
            "invalid_weights",
            f"These weights are not floating point: {listing(quantised)}. "
            "Upload the model as it was before quantisation.",
        )
    cast = {key: state[key].to(expected.dtype) for key, expected in shapes.items()}
    if broken := [key for key, tensor in cast.items() if not tensor.isfinite().all()]:
        raise InvalidInput(
            "invalid_weights",
            f"These weights hold NaN or infinity: {listing(broken)}. Training diverged, or they "
            "overflowed half precision. Upload an earlier checkpoint, or one in float32.",
        )
    return cast


def _check_forward(path: Path, size: Size) -> None:
    """Runs the written file as a job would."""
    model, info = restore(path)
    image = torch.randn(1, 3, *size, generator=torch.Generator().manual_seed(0))
    try:
        with torch.inference_mode():
            output = model.eval()(image)
    except (AssertionError, RuntimeError, ValueError) as error:
        name = info.architecture
        raise impossible_size(name, size, "cannot run on", published_size(name)) from error
    if not output.isfinite().all():
        raise InvalidInput(
            "invalid_weights",
            "The model's output is NaN or infinite, so its weights are damaged. "
            "Upload another checkpoint.",
        )
