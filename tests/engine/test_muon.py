import numpy as np
import pytest
import torch
from torch import nn
from torch.testing import assert_close

from hkd.method_specs import RsdSpec
from hkd_core.training.descent import Descent
from tests.support.engine import lesson_of, network


def orthogonalised(gradient):
    left, values, right = np.linalg.svd(gradient.flatten(1).numpy(), full_matrices=False)
    values /= np.linalg.norm(values)
    for _ in range(5):
        values = 3.4445 * values - 4.775 * values**3 + 2.0315 * values**5
    return torch.tensor(left * values @ right).reshape(gradient.shape)


@pytest.mark.parametrize(("bf16", "tolerance"), [(False, 1e-4), (True, 1e-2)])
def test_matrices_follow_a_calculation_by_svd_and_the_rest_adamw(bf16, tolerance):
    torch.manual_seed(0)
    model = nn.Sequential(nn.Conv2d(4, 6, 3), nn.Conv2d(4, 6, 3), nn.Linear(5, 36))
    model.to(memory_format=torch.channels_last)
    descent = Descent(0.05, 0.5, optimizer="muon", clip=0)
    optimizer = descent.create_optimizer(model, set(model.parameters()), bf16=bf16)
    expected = {layer: layer.weight.detach().clone() for layer in model}
    momenta = dict.fromkeys(model, 0)
    bias = model[0].bias.detach().clone().requires_grad_()
    adamw = torch.optim.AdamW([bias], 0.05, betas=(0.9, 0.99), weight_decay=0)
    for _ in range(3):
        for layer in model:
            gradient = torch.randn_like(layer.weight)
            layer.weight.grad = gradient.clone()
            momenta[layer] = 0.95 * momenta[layer] + gradient
            update = orthogonalised(gradient + 0.95 * momenta[layer])
            expected[layer] = (1 - 0.05 * 0.5) * expected[layer] - 0.05 * 0.2 * 36**0.5 * update
        bias.grad = model[0].bias.grad = torch.randn(6)
        optimizer.step()
        adamw.step()
    for layer in model:
        assert_close(layer.weight.detach(), expected[layer], atol=tolerance, rtol=0)
    assert_close(model[0].bias, bias)


def test_it_leaves_the_head_the_depthwise_kernels_and_the_method_to_adamw():
    student = network("test_convnext")
    lesson = lesson_of(RsdSpec(), network("test_resnet"), student)
    groups = lesson.optimizer(Descent(1e-3, 0.05, optimizer="muon")).param_groups
    orthogonal = {weight for group in groups if group["orthogonal"] for weight in group["params"]}
    block = student.model.stages[0].blocks[0]
    assert {block.mlp.fc1.weight, student.model.stem[0].weight} <= orthogonal
    others = {block.conv_dw.weight, student.model.head.fc.weight, *lesson.method.parameters()}
    assert not others & orthogonal
    assert sum(len(group["params"]) for group in groups) == len(list(lesson.parameters()))
