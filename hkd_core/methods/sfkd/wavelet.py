"""The multi-level Haar transform and its inverse, in float32."""

from typing import Any

import ptwt
import pywt
import torch
from torch import Tensor, nn


class Haar(nn.Module):
    filters: Tensor

    def __init__(self, levels: int) -> None:
        super().__init__()
        self.levels = levels
        # As a buffer, so that ptwt need not copy the filters to the device at every call.
        bank = torch.tensor(pywt.Wavelet("haar").filter_bank)
        self.register_buffer("filters", bank, persistent=False)

    def split(self, x: Tensor) -> tuple[Tensor, list[Tensor]]:
        """N×C×H×W to the low band and, coarsest level first, N×3×C×h×w high bands."""
        with torch.autocast(x.device.type, enabled=False):
            low, *highs = ptwt.wavedec2(x.float(), self._wavelet(), level=self.levels, mode="zero")
        return low, [torch.stack(level, dim=1) for level in highs]

    def join(self, low: Tensor, highs: list[Tensor]) -> Tensor:
        details = [ptwt.constants.WaveletDetailTuple2d(*high.float().unbind(1)) for high in highs]
        with torch.autocast(low.device.type, enabled=False):
            joined: Tensor = ptwt.waverec2((low.float(), *details), self._wavelet())
        return joined

    def _wavelet(self) -> Any:
        """ptwt takes this tuple wherever it takes a wavelet, though its types do not say so."""
        return ptwt.WaveletTensorTuple(*self.filters)
