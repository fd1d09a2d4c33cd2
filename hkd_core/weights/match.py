"""Finds the reading of a checkpoint's keys that comes closest to an architecture."""

import re
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from torch import Tensor, nn

from hkd_core.weights.architecture import Size, State, differing_keys, timm_filter
from hkd_core.weights.layouts import Layout, recognise, translate

# DataParallel's and torch.compile's, at any depth.
_WRAPPERS = {"module", "_orig_mod"}
_MOST_PREFIXES = 3
OUTSIDE = " (outside the model)"
# Kept by weight averaging, by a Lightning module's loss and by operation counters.
_BOOKKEEPING = re.compile(r"n_averaged|(criterion|loss\w*)\.\w*weight|(.*\.)?total_(ops|params)")
# Tables that older timm saved and today's computes, and a token that only pre-training reads.
_NOT_NEEDED = (
    "attn_mask",
    "attention_bias_idxs",
    "mask_token",
    "relative_coords_table",
    "relative_position_index",
)


@dataclass(frozen=True)
class Reading:
    state: State
    layout: Layout | None


def closest_reading(state: State, model: nn.Module, size: Size) -> Reading:
    """`model` is a skeleton. The reading may not fit it, but no weight in it has been altered."""
    shapes = model.state_dict()

    def distance(reading: Reading) -> tuple[int, int]:
        return len(reading.state.keys() ^ shapes), len(differing_keys(reading.state, shapes))

    best = Reading({}, None)
    for found in _readings(state, model, size):
        reading = Reading(_settle(found.state, shapes), found.layout)
        if not best.state or distance(reading) < distance(best):
            best = reading
        if not differing_keys(best.state, shapes):
            break
    return best


def _readings(state: State, model: nn.Module, size: Size) -> Iterator[Reading]:
    # A few architectures have a layer named `module`. In theirs, it comes off as a prefix.
    state = _unwrap(state, _WRAPPERS - {p for key in model.state_dict() for p in key.split(".")})
    for _ in range(_MOST_PREFIXES + 1):
        if layout := recognise(state):
            yield Reading(translate(state, layout), layout)
            return
        yield Reading(state, None)
        yield Reading(_renamed_by_timm(state, model, size), None)
        if not (state := _without_prefix(state)):
            return


def _unwrap(state: State, wrappers: set[str]) -> State:
    plain: State = {}
    for key, tensor in state.items():
        name = ".".join(part for part in key.split(".") if part not in wrappers)
        if not _BOOKKEEPING.fullmatch(name):
            plain[f"{key} (twice)" if name in plain else name] = tensor
    return plain


def _without_prefix(state: State) -> State:
    """Takes off the first name that most keys share, such as the `model.` of a Lightning module.

    The other keys are marked, so that they cannot pass for the model's own.
    """
    counts = Counter(key.partition(".")[0] for key in state)
    prefix = max(counts, key=counts.__getitem__, default="") + "."
    inside = {key.removeprefix(prefix): t for key, t in state.items() if key.startswith(prefix)}
    outside = {key + OUTSIDE: t for key, t in state.items() if not key.startswith(prefix)}
    return inside | outside if len(inside) > len(outside) else {}


def _renamed_by_timm(state: State, model: nn.Module, size: Size) -> State:
    """The renaming that timm's filter does, with its resampling and discarding undone."""
    # With a storage each, tensors can be recognised under any name and through any view.
    own = {key: tensor.clone() for key, tensor in state.items()}
    unseen = {_identity(tensor): key for key, tensor in own.items()}
    renamed = {
        key: tensor
        for key, tensor in timm_filter(own, model, size).items()
        if unseen.pop(_identity(tensor), None) is not None
    }
    return renamed | {key: own[key] for key in unseen.values()}


def _identity(tensor: Tensor) -> tuple[int, int]:
    return tensor.untyped_storage().data_ptr(), tensor.numel()


def _settle(state: State, shapes: State) -> State:
    """Evens out the differences that cannot change a model's output."""
    settled = {
        key: expected.new_zeros((), device="cpu")
        for key, expected in shapes.items()
        if key.endswith(".num_batches_tracked")
        and key.replace("num_batches_tracked", "running_mean") in state
    }
    for key, tensor in state.items():
        if key in shapes:
            # A linear layer and a 1×1 convolution, say.
            alike = tensor.squeeze().shape == shapes[key].squeeze().shape
            settled[key] = tensor.reshape(shapes[key].shape) if alike else tensor
        elif not key.endswith(_NOT_NEEDED):
            settled[key] = tensor
    return settled
