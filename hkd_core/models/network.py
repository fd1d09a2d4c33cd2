"""A classifier with its input size and normalisation: what is trained, scored and exported."""

from typing import Any

import torch
from timm.data import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD
from torch import Tensor, nn


class Network(nn.Module):
    """Takes N×3×H×W RGB images from 0 to 1, and returns logits in the dataset's class order."""

    mean: Tensor
    std: Tensor

    def __init__(self, model: nn.Module, image_size: tuple[int, int]) -> None:
        super().__init__()
        self.model: Any = model
        self.image_size = image_size
        config = getattr(model, "pretrained_cfg", {})
        self.name: str = config.get("architecture", type(model).__name__)
        self.normalisation = {
            "mean": tuple(config.get("mean", IMAGENET_DEFAULT_MEAN)),
            "std": tuple(config.get("std", IMAGENET_DEFAULT_STD)),
        }
        for name, values in self.normalisation.items():
            buffer = torch.tensor(values, dtype=torch.float32).view(1, -1, 1, 1)
            self.register_buffer(name, buffer, persistent=False)

    def forward(self, images: Tensor) -> Tensor:
        logits: Tensor = self.model(self.normalise(images))
        return logits

    def normalise(self, images: Tensor) -> Tensor:
        return (images - self.mean) / self.std

    def example(self, count: int) -> Tensor:
        """Seeded noise to probe with."""
        noise = torch.rand(count, 3, *self.image_size, generator=torch.Generator().manual_seed(0))
        return noise.to(self.mean.device, memory_format=torch.channels_last)

    def count_parameters(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())
