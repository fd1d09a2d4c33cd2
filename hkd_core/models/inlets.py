"""Runs a model from one of its stages on, with a map that comes from elsewhere.

No model offers that, so it runs from its start on two stand-in images, and a hook swaps the
stage's input. A probe shows where that is sound: where nothing else reaches the later stages.
"""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from typing import Any, Literal, get_args

import torch
from torch import Tensor, nn

from hkd_core.models.layout import Layout
from hkd_core.models.outputs import Outputs
from hkd_core.models.stages import PROBE_BATCH, NoStages, Stages, evaluating

# The fewest images that batch norm can train on.
STAND_INS = 2

Fed = Literal["nothing", "stem", "all"]
"""What is fed a whole batch of stand-ins, cheapest first. A ViT notes its size at the start."""


class NoInlet(NoStages):
    """The model's maps can be read, but not replaced."""


@dataclass(frozen=True)
class Inlet:
    stages: Stages
    number: int
    """Of the first stage that runs on the new map."""
    layout: Layout
    fed: Fed

    def run(self, x: Tensor, stand_in: Tensor) -> Outputs:
        """The logits and the maps from this stage on, for `x` in `layout`, given any one image."""

        def swap(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return x.to(inputs[0].dtype), *inputs[1:]

        def thin(_module: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
            return inputs[0][:STAND_INS], *inputs[1:]

        images = stand_in.expand(STAND_INS if self.fed == "nothing" else len(x), -1, -1, -1)
        images = images.contiguous(memory_format=torch.channels_last)
        with ExitStack() as hooks:
            hooks.enter_context(self.stages[self.number].entry.register_forward_pre_hook(swap))
            if self.fed == "stem":
                hooks.enter_context(self.stages[0].entry.register_forward_pre_hook(thin))
            return self.stages.run(images, first=self.number)


def find_inlets(stages: Stages) -> list[Inlet]:
    """The stages after the first whose input alone decides all that follows, shallowest first."""
    network = stages.network
    numbers = [number for number in range(1, len(stages)) if stages[number].layout]
    stand_in, images = network.example(1 + PROBE_BATCH).tensor_split([1])
    found = []
    with evaluating(network), torch.no_grad():
        with watching(stages, numbers) as inputs:
            expected = stages.run(images)
        for number in numbers:
            layout = stages[number].layout
            options = (Inlet(stages, number, layout, fed) for fed in get_args(Fed))
            sound = (o for o in options if _reproduces(o, inputs[number], stand_in, expected))
            if inlet := next(sound, None):
                found.append(inlet)
    if not found:
        raise NoInlet(f"{network.name}: its later stages cannot run on another model's maps")
    return found


@contextmanager
def watching(stages: Stages, numbers: Sequence[int]) -> Iterator[dict[int, Tensor]]:
    """The inputs of the numbered stages, in the model's own layout, once it has run."""
    seen: dict[int, Tensor] = {}
    by_entry = {stages[number].entry: number for number in numbers}

    def keep(entry: nn.Module, inputs: tuple[Any, ...]) -> None:
        seen[by_entry[entry]] = inputs[0].clone()  # the stage may work in place

    with ExitStack() as hooks:
        for entry in by_entry:
            hooks.enter_context(entry.register_forward_pre_hook(keep))
        yield seen


def _reproduces(inlet: Inlet, x: Tensor, stand_in: Tensor, expected: Outputs) -> bool:
    try:
        logits, maps, *_ = inlet.run(x.clone(), stand_in)
    except Exception:  # each family objects to a change of batch size in its own way
        return False
    pairs = zip([logits, *maps], [expected.logits, *expected.maps[inlet.number :]], strict=True)
    return all(
        ours.shape == theirs.shape and (ours - theirs).norm() <= 1e-4 * theirs.norm()
        for ours, theirs in pairs
    )
