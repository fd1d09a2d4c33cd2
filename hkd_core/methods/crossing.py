"""A crossed path: one model's map, sent through the other's later stages and head."""

from collections.abc import Iterator
from contextlib import contextmanager

from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from hkd_core.methods.grids import pooled
from hkd_core.models.inlets import Inlet
from hkd_core.models.outputs import Outputs


class Crossing(nn.Module):
    """It shares the weights of the model that it enters, and leaves that model's statistics."""

    stand_in: Tensor

    def __init__(self, inlet: Inlet) -> None:
        super().__init__()
        self.inlet = inlet
        self.has_batch_norm = any(isinstance(m, _BatchNorm) for m in inlet.stages.network.modules())
        channels, tokens = inlet.layout.shape.channels, inlet.layout.prefix
        # A map has no class or register tokens, so they are made from its mean.
        self.prefix = nn.Linear(channels, tokens * channels) if tokens else None
        self.register_buffer("stand_in", inlet.stages.network.example(1), persistent=False)

    def forward(self, x: Tensor) -> Outputs:
        """From a map of the inlet's shape, the outputs of the remaining stages."""
        prefix, stages = None, self.inlet.stages
        if self.prefix is not None:
            prefix = self.prefix(pooled(x)).unflatten(1, (-1, x.shape[1])).to(x.dtype)
        with _own_statistics(stages.network):
            outputs = self.inlet.run(self.inlet.layout.from_map(x, prefix), self.stand_in)
            return outputs._replace(pooled=stages.pool(outputs))


@contextmanager
def _own_statistics(model: nn.Module) -> Iterator[None]:
    """Batch norm goes by the batch at hand, and whatever a layer records is thrown away."""
    norms = [m for m in model.modules() if isinstance(m, _BatchNorm) and not m.training]
    for norm in norms:
        norm.training = True
    buffers = [
        (module, name, buffer)
        for module in model.modules()
        if module.training
        for name, buffer in module.named_buffers(recurse=False)
    ]
    try:
        for module, name, buffer in buffers:
            setattr(module, name, buffer.clone())
        yield
    finally:
        for module, name, buffer in buffers:
            setattr(module, name, buffer)
        for norm in norms:
            norm.training = False
