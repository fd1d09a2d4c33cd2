"""Says which keys and shapes of a checkpoint do not fit an architecture, and the likely cause."""

from collections.abc import Iterator
from contextlib import suppress

from torch import Tensor

from hkd.errors import InvalidInput, listing
from hkd_core.weights.architecture import (
    Size,
    State,
    differing_keys,
    published_config,
    published_size,
    skeleton,
)
from hkd_core.weights.match import OUTSIDE, Reading

_USUAL_SIDES = (224, 256, 384, 448, 512, 518, 336, 320, 288, 192, 160, 128, 112, 96, 64, 32)


def mismatch(reading: Reading, name: str, classes: int, size: Size) -> InvalidInput:
    state, shapes = reading.state, skeleton(name, classes, size).state_dict()
    wrong = differing_keys(state, shapes)
    lists = {
        "Missing": [key for key in shapes if key not in state],
        "Not expected": [key[:200] for key in state if key not in shapes],
        "Wrong shape": [
            f"{key} ({_shape(state[key])}, not {_shape(shapes[key])})"
            for key in shapes
            if key in wrong and key in state
        ],
    }
    read_as = f", read as {reading.layout.name}," if reading.layout else ""
    sentences = [
        f"The weights{read_as} do not fit {name}.",
        *_causes(state, shapes, name, classes, size),
        *(f"{title}: {listing(keys, 6)}." for title, keys in lists.items() if keys),
    ]
    return InvalidInput("weights_mismatch", " ".join(sentences))


def _causes(state: State, shapes: State, name: str, classes: int, size: Size) -> Iterator[str]:
    """Finds which keys depend on the classes and on the size by building with others."""
    wrong = differing_keys(state, shapes)
    with_head = skeleton(name, classes + 1, size).state_dict()
    head = differing_keys(shapes, with_head)
    if body := wrong - head:
        places = tuple(key.rpartition(".")[0] + "." for key in head)
        if not head & state.keys() and all(k.startswith(places) or OUTSIDE in k for k in body):
            yield (
                "Its head is probably not the architecture's. Rename a single linear layer to "
                f"{listing(sorted(head))}, or remove the head and leave classes out."
            )
            return
        if cause := _size_cause(state, shapes, body, name, classes, size):
            yield cause
        else:
            yield (
                f"architecture: it is probably another one. The file has {_values(state)} values, "
                f"and {name} has {_values(shapes)}."
            )
            return
    if wrong & head:
        yield _head_cause(state, [key for key in with_head if key in head], classes)


def _size_cause(
    state: State, shapes: State, body: set[str], name: str, classes: int, size: Size
) -> str | None:
    if not (published_config(name).fixed_input_size and body <= state.keys() & shapes.keys()):
        return None
    cause = f"image_size: they were not trained at {size[0]}×{size[1]}"
    way_out = "Give the size that they were trained at."
    sized: set[str] = set()
    for other in dict.fromkeys([published_size(name), *((side, side) for side in _USUAL_SIDES)]):
        with suppress(InvalidInput):
            resized = skeleton(name, classes, other).state_dict()
            if not body & differing_keys(state, resized):
                return f"{cause}, and would fit {other[0]}×{other[1]}. {way_out}"
            sized |= differing_keys(shapes, resized)
    return f"{cause}. {way_out}" if body <= sized else None


def _head_cause(state: State, head: list[str], classes: int) -> str:
    outputs = [len(state[key]) for key in head if key in state and state[key].ndim]
    if not outputs:
        return f"classes: {classes} are named, but the file has no head. Leave classes out."
    if not classes:
        return (
            f"classes: the file has a head with {outputs[-1]} outputs. Name them in output order, "
            "or remove the head to have the model adapted to a dataset."
        )
    if outputs[-1] == classes:
        return "Its head is not the architecture's. Remove it, and leave classes out."
    return (
        f"classes: {classes} are named, but the head has {outputs[-1]} outputs. "
        "Give one name for each, in output order."
    )


def _shape(tensor: Tensor) -> str:
    return "×".join(map(str, tensor.shape)) or "one value"


def _values(state: State) -> str:
    return f"{sum(tensor.numel() for tensor in state.values()):,}"
