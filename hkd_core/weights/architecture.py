"""An architecture in timm's registry: its published settings, its shapes, its checkpoint filter."""

import sys
from typing import Any

import timm
import torch
from timm.models import PretrainedCfg
from torch import Tensor, nn

import hkd_core.models.extra  # noqa: F401
from hkd.errors import InvalidInput, suggestion

Size = tuple[int, int]
State = dict[str, Tensor]

# timm has no way to ask for a family's filter; these are the names that its modules give theirs.
_FILTERS = (
    "checkpoint_filter_fn",
    "checkpoint_filter_fn_classifier",
    "_filter_fn",
    "_filter_torchvision_pretrained",
)


def published_config(name: str) -> PretrainedCfg:
    """The registry's entry. Anything else, such as `hf-hub:` or `local-dir:`, is refused."""
    try:
        config = timm.get_pretrained_cfg(name)
    except RuntimeError:  # an unknown tag
        config = None
    if config is None:
        known = [*timm.list_models(), *timm.list_pretrained()]
        raise InvalidInput(
            "unknown_model", f"There is no model named {name!r}.{suggestion(name, known)}"
        )
    return config


def tagged(name: str) -> str:
    """`architecture.tag`, with the default tag where `name` has none."""
    config = published_config(name)
    return ".".join(filter(None, (config.architecture, config.tag)))


def published_size(name: str) -> Size:
    return published_config(name).input_size[1:]


def build(name: str, classes: int | None, size: Size | None, **options: Any) -> nn.Module:
    """The one call to timm. None stands for the published head or size."""
    resized = published_config(name).fixed_input_size and size not in (None, published_size(name))
    if resized:
        options["img_size"] = size
    try:
        return timm.create_model(name, num_classes=classes, **options)
    except (AssertionError, ArithmeticError, RuntimeError, TypeError, ValueError) as error:
        if size and resized:
            raise impossible_size(
                name, size, "cannot be built for", published_size(name)
            ) from error
        raise


def skeleton(name: str, classes: int | None, size: Size | None, **options: Any) -> nn.Module:
    """The model's keys and shapes, at no cost in memory."""
    with torch.device("meta"):
        return build(name, classes, size, **options)


def differing_keys(one: State, other: State) -> set[str]:
    """Keys that only one of them has, or whose shapes differ."""
    shared = one.keys() & other.keys()
    return (one.keys() ^ other.keys()) | {k for k in shared if one[k].shape != other[k].shape}


def timm_filter(state: State, model: nn.Module, trained_size: Size) -> State:
    """`state` through the filter of the skeleton `model`'s family; unchanged if that cannot be.

    Filters rename older and foreign keys. They also resample and discard without a word, so the
    caller checks what comes back.
    """
    family = vars(sys.modules[type(model).__module__])
    function = next((family[name] for name in _FILTERS if name in family), None)
    if function is None:
        return state
    config: Any = model.pretrained_cfg
    config["input_size"] = (3, *trained_size)
    arguments = (dict(state), model)[: function.__code__.co_argcount]
    try:
        return dict(function(*arguments))
    except Exception:  # each filter fails in its own way on keys and shapes that it does not expect
        return state


def impossible_size(name: str, size: Size, problem: str, good: Size) -> InvalidInput:
    return InvalidInput(
        "impossible_image_size",
        f"image_size: {name} {problem} images of {size[0]}×{size[1]}. Use {good[0]}×{good[1]}.",
    )
