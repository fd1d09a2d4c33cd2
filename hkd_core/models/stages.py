"""Any model as up to four stages, whose maps can be read and whose inputs can be altered.

Nothing here knows an architecture. Maps come from timm's `forward_intermediates`; the autograd
graph tells which weights each map depends on, and so where each stage begins.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from hkd_core.models.layout import Layout, Shape, recognise
from hkd_core.models.network import Network
from hkd_core.models.outputs import Outputs

# Where stages end in a model of equal blocks: after 2, 4, 10 and 12 of twelve.
DEPTHS = (2 / 12, 4 / 12, 10 / 12, 1)
# An odd batch is not mistaken for a count of windows or heads.
PROBE_BATCH = 3
# A map with a shorter side says little of where things are, and its wavelet bands have one cell.
LEAST_SIDE = 4

Prompt = Callable[[int, Tensor], Tensor]
"""From a stage's number and its N×C×H×W input, an N×C offset for that input."""


class NoStages(Exception):
    """The model's feature maps cannot be read; the message says why."""


@dataclass(frozen=True)
class Stage:
    shape: Shape
    parameters: list[nn.Parameter]
    entry: nn.Module | None
    """The first module of the stage whose input is a feature map, if it has one."""
    layout: Layout | None
    """Of that input."""

    @property
    def holds_tokens(self) -> bool:
        return self.layout is not None and self.layout.form == "NLC"


class Stages(Sequence[Stage]):
    def __init__(self, network: Network) -> None:
        self.network = network
        with _probing(network):
            self._indices, self._stages, outputs = self._probe()
            self._head_pools = _head_pools(network, outputs)
            self.width = self.pool(outputs).shape[1]
            """Of the pooled features."""
        self.top = _wider_map(network, outputs.top, self._stages[-1].shape)
        """The wider map that some models make of their last stage, for their head."""

    def __len__(self) -> int:
        return len(self._stages)

    def __getitem__(self, index: Any) -> Any:
        return self._stages[index]

    @property
    def last(self) -> int:
        """The deepest stage of at least 4×4, or else the deepest of the largest."""
        sides = [min(*stage.shape.grid, LEAST_SIDE) for stage in self._stages]
        return max(range(len(sides)), key=lambda number: (sides[number], number))

    @property
    def convolutional(self) -> bool:
        """Whether it holds its maps as a CNN does, and not as tokens."""
        layouts = [stage.layout for stage in self._stages if stage.layout]
        return not layouts or layouts[-1].form == "NCHW"

    def run(self, images: Tensor, prompt: Prompt | None = None, first: int = 0) -> Outputs:
        """With the map of each stage from `first` on."""
        with ExitStack() as hooks:
            for number, stage in enumerate(self._stages):
                if prompt and stage.entry is not None and stage.layout:
                    alter = partial(_alter, partial(prompt, number), stage.layout)
                    hooks.enter_context(stage.entry.register_forward_pre_hook(alter))
            return _read(self.network, images, self._indices[first:])

    def pool(self, outputs: Outputs) -> Tensor:
        """What the classifier reads or, if the model does not tell, the means of its last map."""
        if not self._head_pools:
            return outputs.maps[-1].mean(dim=(2, 3), dtype=torch.float32)
        pooled: Tensor = self.network.model.forward_head(outputs.top, pre_logits=True)
        return pooled

    def _probe(self) -> tuple[list[int], list[Stage], Outputs]:
        network, images = self.network, self.network.example(PROBE_BATCH)
        with torch.no_grad():
            expected = network(images)
        try:
            with _recording(network.model) as calls:
                logits, maps, top, _ = _read(network, images, None)
        except Exception as error:
            raise NoStages(f"reading its feature maps fails ({error})") from error
        if not maps or any(not isinstance(m, Tensor) or m.ndim != 4 for m in maps):
            raise NoStages("it has no two-dimensional feature maps")
        if logits.shape != expected.shape or not torch.allclose(logits, expected, 1e-3, 1e-4):
            raise NoStages("its logits change when its feature maps are read")

        shapes = [Shape(*m.shape[1:]) for m in maps]
        layouts = {
            call.module: recognise(call.size, network.image_size, shapes, _channels_last(network))
            for call in calls
        }
        indices, stages = choose(shapes), []
        earlier: set[Tensor] = set()
        for index in indices:
            own = _leaves(maps[index]) - earlier
            earlier |= own
            entry = _entry([call for call in calls if layouts[call.module]], own)
            parameters = [p for p in network.parameters() if p in own]
            layout = None if entry is None else layouts[entry]
            stages.append(Stage(shapes[index], parameters, entry, layout))
        return indices, stages, Outputs(logits, [maps[index] for index in indices], top)


def _channels_last(network: Network) -> bool:
    return getattr(network.model, "output_fmt", None) == "NHWC"


def _wider_map(network: Network, top: Tensor | None, last: Shape) -> Shape | None:
    if not isinstance(top, Tensor) or top.shape[2:] != last.grid or _channels_last(network):
        return None
    return Shape(*top.shape[1:]) if top.shape[1] > last.channels else None


def _head_pools(network: Network, outputs: Outputs) -> bool:
    if outputs.top is None:
        return False
    pooled: Tensor = network.model.forward_head(outputs.top, pre_logits=True)
    return pooled.ndim == 2


def choose(shapes: Sequence[Shape]) -> list[int]:
    """Which maps end a stage: the last at each of the four coarsest grids, or else by depth."""
    last_of_grid = sorted({shape.grid: index for index, shape in enumerate(shapes)}.values())
    if len(last_of_grid) >= 3:
        return last_of_grid[-4:]
    if len(shapes) <= 4:
        return list(range(len(shapes)))
    return sorted({max(round(depth * len(shapes)), 1) - 1 for depth in DEPTHS})


def _read(network: Network, images: Tensor, indices: list[int] | None) -> Outputs:
    model, x = network.model, network.normalise(images)
    if hasattr(model, "forward_intermediates"):
        top, maps = model.forward_intermediates(x, indices=indices)
        return Outputs(model.forward_head(top), maps, top)
    # A module from outside timm: the maps that its layers return, copied because the next layer
    # may work in place.
    maps = []

    def keep(_module: nn.Module, _inputs: Any, output: Any) -> None:
        if isinstance(output, Tensor) and output.ndim == 4 and output.shape[2:] != (1, 1):
            maps.append(output.clone() if indices is None or len(maps) in indices else None)

    with ExitStack() as hooks:
        for layer in list(model.modules())[1:]:
            hooks.enter_context(layer.register_forward_hook(keep))
        logits = model(x)
    return Outputs(logits, [m for m in maps if m is not None])


def _alter(
    prompt: Callable[[Tensor], Tensor], layout: Layout, _module: nn.Module, inputs: tuple[Any, ...]
) -> tuple[Any, ...]:
    x, *rest = inputs
    return layout.add(x, prompt(layout.to_map(x))), *rest


class _Call(NamedTuple):
    module: nn.Module
    size: tuple[int, ...]
    in_stem: bool


@contextmanager
def _recording(model: nn.Module) -> Iterator[list[_Call]]:
    """The modules that are called once, on a batch of features, in the order of their calls."""
    calls: list[_Call] = []
    counts: Counter[nn.Module] = Counter()
    stem: set[nn.Module] = set()

    def record(module: nn.Module, inputs: tuple[Any, ...]) -> None:
        counts[module] += 1
        x = inputs[0] if inputs else None
        if not isinstance(x, Tensor) or x.shape[:1] != (PROBE_BATCH,):
            return
        if x.requires_grad:
            calls.append(_Call(module, tuple(x.shape[1:]), module in stem))
        else:  # no weight has touched the image yet
            stem.update(module.modules())

    with ExitStack() as hooks:
        for module in list(model.modules())[1:]:
            hooks.enter_context(module.register_forward_pre_hook(record))
        yield calls
    calls[:] = [call for call in calls if counts[call.module] == 1]


def _entry(calls: list[_Call], own: set[Tensor]) -> nn.Module | None:
    for call in sorted(calls, key=lambda call: call.in_stem):
        if any(p.ndim > 1 and p in own for p in call.module.parameters()):
            return call.module
    return None


def _leaves(tensor: Tensor) -> set[Tensor]:
    """The parameters that `tensor` was computed from."""
    seen: set[Any] = set()
    pending: list[Any] = [tensor.grad_fn]
    while pending:
        node = pending.pop()
        if node is not None and node not in seen:
            seen.add(node)
            pending.extend(parent for parent, _ in node.next_functions)
    return {node.variable for node in seen if hasattr(node, "variable")}


@contextmanager
def evaluating(network: Network) -> Iterator[None]:
    """Going through training mode clears what some models cache in evaluation mode."""
    was_training = network.training
    try:
        network.train().eval()
        yield
    finally:
        network.train().train(was_training)


@contextmanager
def _probing(network: Network) -> Iterator[None]:
    frozen = [p for p in network.parameters() if not p.requires_grad and p.is_floating_point()]
    for parameter in frozen:
        parameter.requires_grad_(True)
    try:
        # Only the graph's shape is read, so it need not keep any activation.
        forgetting = torch.autograd.graph.saved_tensors_hooks(_forget, _forget)
        with evaluating(network), torch.enable_grad(), forgetting:
            yield
    finally:
        for parameter in frozen:
            parameter.requires_grad_(False)


def _forget(_tensor: Any) -> Any:
    return None
