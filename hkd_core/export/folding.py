"""Merges the training-time branches of RepVGG, MobileOne, FastViT, RepViT and their kin."""

import copy

import torch
from timm.utils import reparameterize_model

from hkd_core.faults import is_out_of_memory
from hkd_core.models.network import Network


def fold(network: Network) -> Network | None:
    """A folded copy, or None if there is nothing to fold. The caller checks its outputs."""
    folded = copy.deepcopy(network)
    try:
        with torch.no_grad():
            reparameterize_model(folded.model, inplace=True)
    except Exception as error:  # timm goes by names such as `fuse`, which any module may use
        if is_out_of_memory(error):
            raise
        return None
    same = folded.state_dict().keys() == network.state_dict().keys()
    return None if same else folded.eval().requires_grad_(False)
