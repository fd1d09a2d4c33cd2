"""The losses of OFA, DKD and DIST against their formulas, one image and one label at a time."""

import numpy as np
import pytest
import torch
from scipy.special import rel_entr, softmax
from scipy.stats import pearsonr

from hkd.method_specs import DistSpec, DkdSpec, OfaSpec
from hkd_core.methods.base import Inputs
from hkd_core.methods.layers import AttentionBlock
from hkd_core.models.outputs import Outputs
from tests.support.engine import convnet, lesson_of, network
from tests.support.formulas import expected_over_labels, ofa, some_targets


def terms_of(spec, teacher, student, targets):
    method = lesson_of(spec, convnet(1), convnet(1)).method
    logits = torch.tensor(student, dtype=torch.float32, requires_grad=True)
    inputs = Inputs(None, torch.tensor(targets, dtype=torch.float32))
    terms = method(Outputs(logits), Outputs(torch.tensor(teacher)), inputs)
    sum(terms.values()).backward()
    assert logits.grad.isfinite().all()
    return {name: term.item() for name, term in terms.items()}


@pytest.mark.parametrize("classes", [2, 7])
@pytest.mark.parametrize("spread", [2, 80], ids=["unsure", "overconfident"])
def test_dkd_matches_scipy(classes, spread):
    teacher, student = np.random.default_rng(0).normal(0, spread, (2, 6, classes))
    targets = some_targets(6, classes)

    def target(row, label):
        p, q = (softmax(x[row] / 2) for x in (teacher, student))
        return rel_entr(*([x[label], np.delete(x, label).sum()] for x in (p, q))).sum()

    def others(row, label):
        return rel_entr(*(softmax(np.delete(x[row], label) / 2) for x in (teacher, student))).sum()

    expected = {
        "target": 3 * 4 * expected_over_labels(target, targets, teacher),
        "others": 5 * 4 * expected_over_labels(others, targets, teacher),
    }
    spec = DkdSpec(temperature=2, target_weight=3, others_weight=5)
    assert terms_of(spec, teacher, student, targets) == pytest.approx(expected, 1e-4, 1e-4)
    assert (expected["others"] == 0) == (classes == 2)


@pytest.mark.parametrize("classes", [2, 7])
def test_dist_matches_scipy(classes):
    teacher, student = np.random.default_rng(0).normal(0, 3, (2, 6, classes))
    p, q = (softmax(x / 2, axis=1) for x in (teacher, student))
    expected = {
        "inter": 3 * 4 * (1 - pearsonr(p, q, axis=1).statistic.mean()),
        "intra": 5 * 4 * (1 - pearsonr(p, q, axis=0).statistic.mean()),
    }
    spec = DistSpec(temperature=2, inter_weight=3, intra_weight=5)
    assert terms_of(spec, teacher, student, np.zeros_like(p)) == pytest.approx(expected, 1e-4)


def test_dist_takes_a_student_whose_head_starts_at_zero():
    teacher, zeros = np.random.default_rng(0).normal(0, 3, (4, 2)), np.zeros((4, 2))
    assert terms_of(DistSpec(), teacher, zeros, zeros) == {"inter": 1, "intra": 1}


def test_ofa_matches_the_formula_on_the_logits_and_on_each_exit():
    spec = OfaSpec(epsilon=1.5, temperature=2, weight=3, exit_weight=0.1)
    method = lesson_of(spec, convnet(1), convnet(4)).method
    teacher, targets = 3 * torch.randn(6, 3), some_targets(6, 3)
    with torch.no_grad():
        student = method.run_student(method.pair.student.example(6))
        terms = method(student, Outputs(teacher), Inputs(None, torch.tensor(targets).float()))
        exits = [head(x) for head, x in zip(method.exits, student.maps, strict=True)]
    own, *early = (ofa(teacher / 2, x / 2, targets, 1.5) for x in (student.logits, *exits))
    assert len(early) == 4
    assert terms == pytest.approx({"ofa": 3 * own, "exits": 0.1 * sum(early)}, 1e-5)


@pytest.mark.parametrize(
    ("student", "size", "blocks", "side"),
    [
        ("test_resnet", 72, [0, 0, 0, 0], 3),
        ("test_vit", 80, [3, 2, 1, 1], 3),
        ("test_vit", 16, [3, 2, 1, 1], 1),
    ],
)
def test_ofas_exits_are_of_the_students_kind_and_end_on_one_grid(student, size, blocks, side):
    method = lesson_of(OfaSpec(), convnet(1), network(student, size)).method
    maps = method.run_student(method.pair.student.example(2)).maps
    assert [sum(isinstance(m, AttentionBlock) for m in head) for head in method.exits] == blocks
    grids = {head[:-3](x).shape[2:] for head, x in zip(method.exits, maps, strict=True)}
    assert grids == {(side, side)}
