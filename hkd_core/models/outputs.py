"""What a model makes of a batch of images."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor


class Outputs(NamedTuple):
    logits: Tensor
    maps: Sequence[Tensor] = ()
    """N×C×H×W."""
    top: Tensor | None = None
    """What a timm model hands to its head, in the model's own layout."""
    pooled: Tensor | None = None
    """N×C: what the classifier reads. `Stages.pool` makes it."""

    def apply(self, change: Callable[[Tensor], Tensor]) -> "Outputs":
        top, pooled = (None if x is None else change(x) for x in (self.top, self.pooled))
        return Outputs(change(self.logits), [change(x) for x in self.maps], top, pooled)


def join(parts: Sequence[Outputs]) -> Outputs:
    """Those of the whole batch, from those of its parts."""
    if len(parts) == 1:
        return parts[0]
    logits, maps, *rest = zip(*parts, strict=True)
    top, pooled = (None if pieces[0] is None else torch.cat(pieces) for pieces in rest)
    return Outputs(torch.cat(logits), [torch.cat(x) for x in zip(*maps, strict=True)], top, pooled)
