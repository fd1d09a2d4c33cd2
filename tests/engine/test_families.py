"""A varied dozen of the families that `benchmarks/families.py` sweeps."""

import pytest
import torch

from benchmarks import families

DOZEN = [
    "resnet10t",
    "convnext_zepto_rms",
    "mobilenetv2_035",
    "swin_pico_patch4_window7_224",  # channels last
    "deit_tiny_distilled_patch16_224",  # two prefix tokens, two heads
    "test_vit2",  # register tokens, and no class token
    "resmlp_12_224",  # no prefix token
    "mixer_s32_224",
    "pit_ti_224",  # three stages, which pass tuples
    "levit_128s",  # a batch-normed head, and biases cached in evaluation
    "test_maxvit",  # windows fixed by the image size
    "tinynext_t",
]


@pytest.mark.parametrize("name", DOZEN)
def test_a_family_learns_teaches_and_exports(name):
    torch.manual_seed(0)
    model = families.build_small(name)
    before = [parameter.clone() for parameter in model.network.parameters()]
    for check in (*families.CHECKS, "safetensors"):
        families.check(model, check)
    assert not torch.equal(before[0], next(model.network.parameters()).cpu())
