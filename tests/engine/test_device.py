import os
import subprocess
import sys

import pytest
import torch
from torch import nn

from hkd_core.device import Device
from tests.support.engine import network


@pytest.mark.parametrize("groups", [1, 4, 64])
@pytest.mark.parametrize(("grid", "stride"), [((1, 1), 2), ((4, 1), 2), ((3, 3), 4), ((8, 8), 2)])
def test_strided_convolutions_in_bf16_get_the_gradients_of_float32(grid, stride, groups):
    torch.manual_seed(0)
    convolution = nn.Conv2d(64, 64, 5, stride, padding=2, groups=groups)
    x = torch.randn(4, 64, *grid).to(memory_format=torch.channels_last).requires_grad_()

    def gradients(bf16):
        device = Device(torch.device("cpu"), bf16)
        with device.autocast():
            y = device.place(convolution)(x)
        assert (y.dtype == torch.bfloat16) == bf16
        # The faulty kernel reads freed memory, so leave some that cannot pass for zeros.
        for size in (10**3, 10**4, 10**5, 10**6):
            torch.full([size], torch.nan)
        return torch.autograd.grad(y.float().square().sum(), (x, convolution.weight))

    for rough, exact in zip(gradients(True), gradients(False), strict=True):
        assert (rough - exact).norm() < 0.02 * exact.norm()


@pytest.mark.parametrize("bf16", [False, True])
@pytest.mark.parametrize("name", ["test_vit", "test_convnext", "test_nfnet"])
def test_a_settled_model_gives_the_same_bits_and_in_bf16_is_smaller(name, bf16):
    device, model = Device(torch.device("cpu"), bf16), network(name).eval().requires_grad_(False)

    def run():
        images = model.example(2).requires_grad_()
        with device.autocast():
            logits = model(images)
        return logits, *torch.autograd.grad(logits.sum(), images)

    before, size = run(), sum(p.nbytes for p in model.parameters())
    device.settle(model)
    assert all(map(torch.equal, run(), before))
    assert (sum(p.nbytes for p in model.parameters()) < size) == bf16


def test_a_pointwise_stem_with_a_stride_learns_rightly_with_avx2():
    """MobileOne and RepVGG have one. The faulty kernel crashes or hangs, so it has a process."""
    script = """if True:
        import copy, torch
        from hkd_core.device import Device

        device = Device(torch.device("cpu"), bf16=False)
        for channels, stride in ((1, 2), (3, 2), (7, (1, 2)), (12, 4)):
            layer = device.place(torch.nn.Conv2d(channels, 64, 1, stride))
            exact = copy.deepcopy(layer).double()
            x = torch.randn(4, channels, 64, 64).to(memory_format=torch.channels_last)
            with device.autocast():
                y = layer(x)
            y.square().mean().backward()
            exact(x.double()).square().mean().backward()
            torch.testing.assert_close(layer.weight.grad, exact.weight.grad.float())
    """
    environment = os.environ | {"ONEDNN_MAX_CPU_ISA": "AVX2"}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True, timeout=120)
