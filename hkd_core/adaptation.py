"""Which of a pretrained model's weights are fitted to the dataset, and how fast."""

from typing import Literal, NamedTuple

from torch import nn

from hkd_core.models.network import Network
from hkd_core.models.sources import head_parameters
from hkd_core.models.stages import NoStages, Stages

TUNED_STAGES = 2
# A new head has everything to learn. At its body's rate it would waste the first epochs.
HEAD_LR = 4e-3
MOST_HEAD_SCALE = 10


class Recipe(NamedTuple):
    frozen: list[nn.Parameter]
    lr: float
    head_lr: float


def new_head_scale(lr: float) -> float:
    """The rate of a pretrained student's new head, as a multiple of its body's."""
    return min(max(HEAD_LR / lr, 1), MOST_HEAD_SCALE)


def recipe(network: Network, mode: Literal["linear", "finetune"], classes: int) -> Recipe:
    if mode == "linear":
        body = set(network.parameters()) - head_parameters(network.model, classes)
        return Recipe(list(body), 5e-3, 5e-3)
    try:
        stages = list(Stages(network))
    except NoStages:
        stages = []
    frozen = [parameter for stage in stages[:-TUNED_STAGES] for parameter in stage.parameters]
    if any(isinstance(module, nn.BatchNorm2d) for module in network.modules()):
        return Recipe(frozen, 1e-3, HEAD_LR)
    if stages and stages[-1].holds_tokens:
        # Self-supervised transformers are fragile: at 3e-4, DINOv2 can collapse to guessing.
        return Recipe(frozen, 5e-5, 2e-3)
    return Recipe(frozen, 3e-4, HEAD_LR)
