"""Carries weights from the image size that they were trained at to another."""

from typing import Any

from timm.layers import PatchEmbed
from timm.models import Eva, VisionTransformer
from torch import nn

from hkd_core.weights.architecture import (
    Size,
    State,
    differing_keys,
    impossible_size,
    published_config,
    skeleton,
    timm_filter,
)


def resample(
    state: State, name: str, classes: int | None, trained: Size, wanted: Size, **options: Any
) -> State:
    """`state` with its position codes resampled, and every other tensor as it was."""
    if wanted == trained or not published_config(name).fixed_input_size:
        return state
    model = skeleton(name, classes, wanted, **options)
    shapes = model.state_dict()
    sized = differing_keys(state, shapes)
    if wanted[0] != wanted[1] or trained[0] != trained[1]:
        # Grids of 2×8 and 4×4 have equal shapes once flattened. Changing one side shows them up.
        halfway = skeleton(name, classes, (trained[0], wanted[1]), **options)
        sized |= differing_keys(state, halfway.state_dict())
    if not sized:
        return state

    refusal = impossible_size(name, wanted, "has weights that cannot be resampled for", trained)
    if trained[0] != trained[1] and not _knows_its_grid(model):
        raise refusal
    filtered = timm_filter(state, model, trained)
    moved = {key: filtered[key] for key in sized & filtered.keys()}
    if moved.keys() != sized or any(moved[key] is state.get(key) for key in moved):
        raise refusal
    if differing_keys(state | moved, shapes):
        raise refusal
    return state | moved


def _knows_its_grid(model: nn.Module) -> bool:
    """Other families' filters take the grid that they resample from to be square."""
    return isinstance(model, VisionTransformer | Eva) and isinstance(model.patch_embed, PatchEmbed)
