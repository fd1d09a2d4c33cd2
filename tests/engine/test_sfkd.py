import numpy as np
import pytest
import pywt
import torch
from scipy.spatial.distance import cosine
from scipy.special import logsumexp
from scipy.stats import zscore
from torch.testing import assert_close

from hkd.method_specs import SfkdSpec
from hkd_core.methods.sfkd import direct_loss
from hkd_core.methods.sfkd.refinement import SpectralRefinement, band_coordinates
from hkd_core.methods.sfkd.spectra import amplitudes, frequency_loss, gaussian_mask
from hkd_core.methods.sfkd.wavelet import Haar
from tests.support.engine import batch_for, lesson_of, network


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.mark.parametrize(("levels", "grid"), [(1, (8, 8)), (2, (16, 16)), (3, (8, 24))])
def test_the_wavelet_matches_pywavelets_and_inverts(levels, grid):
    x, haar = torch.randn(2, 3, *grid), Haar(grid, levels)
    low, highs = haar.split(x)
    expected_low, *expected_highs = pywt.wavedec2(x.numpy(), "haar", level=levels)
    assert_close(low.numpy(), expected_low)
    assert_close([high.numpy() for high in highs], [np.stack(h, axis=1) for h in expected_highs])
    assert_close(haar.join(low, highs), x)


@pytest.mark.parametrize("shift", [(1, 0), (3, 5), (7, 2)])
def test_a_circular_shift_leaves_the_amplitudes(shift):
    x = torch.randn(2, 3, 8, 6)
    assert_close(amplitudes(x.roll(shift, dims=(2, 3))), amplitudes(x))


def test_amplitudes_have_a_finite_gradient_at_zero():
    x = torch.zeros(1, 1, 4, 4, requires_grad=True)
    amplitudes(x).sum().backward()
    assert x.grad.isfinite().all()


def test_the_frequency_loss_matches_a_calculation_on_centred_spectra():
    student, teacher = torch.randn(2, 5, 3, 8, 8)
    u = np.arange(8) - 4
    mask = np.exp(-(u[:, None] ** 2 + u**2) / (2 * 2.0**2))

    def embed(x):
        spectra = (np.abs(np.fft.fftshift(np.fft.fft2(x), axes=(2, 3))) * mask).reshape(5, -1)
        spectra -= spectra.mean(axis=0)
        return spectra / np.linalg.norm(spectra, axis=1, keepdims=True)

    similarity = embed(student.numpy()) @ embed(teacher.numpy()).T / 0.07
    expected = np.mean(logsumexp(similarity, axis=1) - similarity.diagonal())
    actual = frequency_loss(student, teacher, gaussian_mask(student, 0.25), 0.07)
    assert actual.item() == pytest.approx(expected, rel=1e-4)


def test_low_bands_hear_the_high_ones_and_never_the_reverse():
    refinement = SpectralRefinement(32, (8, 8), levels=2, lcr=True, gtr=True)
    low, highs = Haar((8, 8), 2).split(torch.randn(2, 32, 8, 8))
    refined_low, refined_highs = refinement(low, highs)
    assert_close(refinement(torch.randn_like(low), highs)[1], refined_highs)
    other_highs = [torch.randn_like(high) for high in highs]
    assert not torch.allclose(refinement(low, other_highs)[0], refined_low, atol=1e-3)


def test_every_token_has_its_own_four_coordinates():
    coordinates = band_coordinates((4, 8), levels=2).tolist()
    assert len({tuple(token) for token in coordinates}) == len(coordinates) == 32
    assert coordinates[:3] == [[2, 0, 0, 0], [2, 0, 0, 1], [2, 1, 0, 0]]
    assert coordinates[-1] == [1, 3, 1, 3]


@pytest.mark.parametrize(
    ("size", "grid", "levels"),
    [(32, (4, 4), 1), (64, (4, 4), 1), (224, (7, 7), 1), (448, (14, 14), 2)],
)
def test_high_bands_hold_energy_at_any_image_size(size, grid, levels):
    teacher = network("test_resnet", size)
    sfkd = lesson_of(SfkdSpec(width=32), teacher, network("test_convnext", size)).method
    assert (sfkd.grid, len(sfkd.haar.shapes)) == (grid, 1 + levels)
    target = sfkd.run_teacher(teacher.example(2)).maps[0].float()
    for high in sfkd.haar.split(torch.nn.functional.pad(target, sfkd.padding))[1]:
        assert (high.square().mean(dim=(0, 2, 3, 4)) > 1e-3 * target.square().mean()).all()


@pytest.mark.parametrize(("lcr", "gtr"), [(True, False), (False, True), (False, False)])
def test_each_stream_has_a_switch(lcr, gtr):
    spec = SfkdSpec(width=32, lcr=lcr, gtr=gtr)
    lesson = lesson_of(spec, network("test_resnet"), network("test_vit"))
    streams = {type(stream).__name__ for stream in lesson.method.refinement.streams}
    assert ("LocalRefinement" in streams, "GlobalRefinement" in streams) == (lcr, gtr)
    terms = lesson(batch_for(lesson, 3))
    assert set(terms) == {"ce", "low", "high", "reconstruction", "head", "direct", "pooled", "kd"}
    assert all(term > 0 for term in terms.values())


def test_the_terms_match_a_calculation_on_pywavelets():
    spec = SfkdSpec(width=32, temperature=1, lcr=False, gtr=False, low_weight=2, high_weight=3)
    sfkd = lesson_of(spec, network("test_vit", 128), network("test_vit", 128)).method
    images = sfkd.pair.teacher.example(4)
    teacher, student = sfkd.run_teacher(images), sfkd.run_student(images.flip(3))
    teacher = teacher.apply(torch.Tensor.float)
    terms = sfkd(student, teacher, None)
    ours = torch.einsum("oc,nchw->nohw", sfkd.widen.weight, sfkd.projector(student.maps[-1]))

    def bands(x):
        low, highs = pywt.dwt2(x.detach().numpy(), "haar")
        return torch.tensor(low), torch.tensor(np.stack(highs, axis=1))

    (our_low, our_high), (low, high) = bands(ours), bands(teacher.maps[-1])
    mask = gaussian_mask(low, 0.25)
    p, q = teacher.logits.softmax(1), sfkd.head(ours.mean(dim=(2, 3))).softmax(1)
    expected = {
        "low": 2 * frequency_loss(our_low, low, mask, 0.07),
        "high": 3 * frequency_loss(our_high, high, 1 - mask, 0.07),
        "reconstruction": frequency_loss(ours, teacher.maps[-1], 1, 0.07),
        "head": (p * (p / q).log()).sum() / 4,
    }
    assert_close({name: terms[name] for name in expected}, expected, rtol=1e-3, atol=1e-4)


def test_the_direct_loss_matches_a_calculation():
    guess, target = torch.randn(2, 3, 16, 5)
    ours, theirs = (x.reshape(-1, 5).numpy() for x in (guess, 3 * target + 1))
    theirs = zscore(zscore(theirs, axis=1), axis=0)
    expected = np.mean([cosine(a, b) for a, b in zip(ours, theirs, strict=True)])
    assert direct_loss(guess, 3 * target + 1).item() == pytest.approx(expected, rel=1e-4)


def test_the_direct_term_trains_the_layer_that_widens_the_last_map():
    student = network("test_efficientnet", 128)
    lesson = lesson_of(SfkdSpec(width=32), network("test_resnet", 128), student)
    lesson(batch_for(lesson, 3))["direct"].backward()
    assert student.model.conv_head.weight.grad.any()


def test_the_transformer_stream_knows_where_its_tokens_are():
    refinement = SpectralRefinement(32, (8, 8), levels=1, lcr=False, gtr=True)
    low, (high,) = Haar((8, 8), 1).split(torch.randn(2, 32, 8, 8))
    (refined,) = refinement(low, [high])[1]
    for orientation_row_or_column in (1, 3, 4):
        (moved,) = refinement(low, [high.flip(orientation_row_or_column)])[1]
        assert not torch.allclose(moved.flip(orientation_row_or_column), refined, atol=1e-3)


def test_a_high_band_of_one_cell_still_teaches():
    lesson = lesson_of(SfkdSpec(width=32), network("test_vit", 32), network("test_vit", 32))
    lesson(batch_for(lesson, 4))["high"].backward()
    assert lesson.learner.model.patch_embed.proj.weight.grad.any()
