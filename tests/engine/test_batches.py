import random
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from hkd.predictor import Predictor
from hkd.preprocess import Preprocess
from hkd.spec import Training
from hkd_core.data import pictures
from hkd_core.data.batches import load, to_input
from hkd_core.data.dataset import Dataset
from hkd_core.data.feed import Feed
from hkd_core.data.order import Order
from hkd_core.ingest import ingest
from tests.support.engine import CLASSES
from tests.support.students import colour_student

SIZE = (32, 32)
STRONG = {"randaugment": 9, "mixup": 0.8, "cutmix": 1, "erase": 0.5}


def feed_of(dataset, scratch, fit="crop", size=SIZE, **augment):
    scratch.mkdir(exist_ok=True)
    training = Training(metric="top1", augment={"crop_scale": 0.25} | augment)
    data = Dataset(dataset)
    return Feed(data, Preprocess.of(data.summary.classes, size, fit), training, scratch)


@pytest.fixture(scope="module")
def ramps(tmp_path_factory):
    """Red rises to the right and green downwards, so a view's pixels say where it was cut."""
    root = tmp_path_factory.mktemp("ramps")
    y, x = np.mgrid[:128, :256]
    for number in range(8):
        pixels = np.stack([x, 2 * y, np.full_like(x, 30 * number)], axis=2).astype(np.uint8)
        (root / "in" / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(root / "in" / CLASSES[number % 2] / f"{number}.png")
    (root / "out").mkdir()
    ingest(root / "in", root / "out")
    return root / "out"


def test_a_batch_depends_on_seed_and_step_alone(dataset, tmp_path):
    def batches(name, seed):
        feed = feed_of(dataset, tmp_path / name, colour=0.3, **STRONG)
        return feed.training([SIZE], 8, seed, unlabelled_ratio=0.25)

    first = batches("a", 0)
    in_order = [first[step] for step in range(9)]
    torch.testing.assert_close(batches("b", 0)[8], in_order[8], rtol=0, atol=0)
    assert not torch.equal(batches("c", 1)[8].images[0], in_order[8].images[0])
    assert in_order[8].targets.sum(dim=1).tolist() == pytest.approx([1] * 6 + [0] * 2)
    assert (in_order[8].targets % 1).any()


@pytest.fixture(scope="module")
def large_photos(tmp_path_factory):
    root, random = tmp_path_factory.mktemp("large"), np.random.default_rng(0)
    for number in range(4):
        coarse = Image.fromarray(random.integers(256, size=(32, 48, 3), dtype=np.uint8))
        (root / "in" / CLASSES[number % 2]).mkdir(parents=True, exist_ok=True)
        coarse.resize((1536, 1024)).save(root / "in" / CLASSES[number % 2] / f"{number}.jpg")
    (root / "out").mkdir()
    ingest(root / "in", root / "out")
    return root / "out"


@pytest.mark.parametrize("fit", ["crop", "stretch", "pad"])
def test_a_prediction_sees_the_very_pixels_that_were_scored(large_photos, tmp_path, fit):
    feed = feed_of(large_photos, tmp_path, fit, (96, 128))
    (tmp_path / "student.onnx").write_bytes(colour_student(preprocess=feed.preprocess))
    file = feed.dataset.split("val").read(0)
    pixels = Predictor(tmp_path / "student.onnx").pixels(file)
    scored = to_input(feed.scoring("val", (96, 128)).take([0]), torch.device("cpu"))
    assert torch.equal(torch.from_numpy(pixels), scored)
    whole = np.asarray(feed.preprocess.apply(pictures.decode(file))).transpose(2, 0, 1)
    assert 0 < np.abs((255 * pixels).round() - whole).mean() < 1


def test_teacher_and_student_see_the_same_crop(ramps, tmp_path):
    small, large = feed_of(ramps, tmp_path).training([SIZE, (64, 96)], 6, seed=0)[0].images
    shrunk = large.float().view(6, 32, 2, 32, 3, 3).mean(dim=(2, 4))
    assert (shrunk - small).abs().max() <= 3
    assert small[..., 0].float().mean(dim=(1, 2)).std() > 10


@pytest.mark.parametrize("name", STRONG)
def test_an_augmentation_changes_both_sizes_alike(name, ramps, tmp_path):
    def views(**augment):
        feed = feed_of(ramps, tmp_path, size=(64, 64), **augment)
        return feed.training([(64, 64), (128, 128)], 6, seed=0)[0].images

    state = random.getstate()
    (small, large), (plain, _) = views(**{name: STRONG[name]}), views()
    assert random.getstate() == state
    shrunk = large.float().view(6, 64, 2, 64, 2, 3).mean(dim=(2, 4))
    assert (shrunk - small).abs().mean() < 0.25 * (plain.float() - small).abs().mean()


def test_cutmix_gives_each_label_its_share_of_the_pixels(ramps, tmp_path):
    batches = feed_of(ramps, tmp_path, size=(128, 128), cutmix=1).training([(128, 128)], 6, 0)
    for step in range(3):
        (images,), targets, *_ = batches[step]
        # Blue is 30 times an image's number, and odd numbers are the second class.
        odd = (images[..., 2] // 30 % 2).float().mean(dim=(1, 2))
        torch.testing.assert_close(targets[:, 1], odd, atol=0.015, rtol=0)


def test_flips_and_crops_can_be_turned_off(ramps, tmp_path):
    batches = feed_of(ramps, tmp_path, "stretch", flip=False, crop_scale=1).training([SIZE], 6, 0)
    images = torch.cat([batches[step].images[0] for step in range(3)])
    assert (images[:, :, 0, 0] < 8).all()
    assert (images[:, :, -1, 0] > 247).all()


@pytest.mark.parametrize("room", [True, False])
def test_images_are_decoded_once_while_the_disk_has_room(dataset, tmp_path, monkeypatch, room):
    decoded, decode = [], pictures.decode
    expected = feed_of(dataset, tmp_path / "a").training([SIZE], 36, 0)[2]
    monkeypatch.setattr(pictures, "decode", lambda data, **_: decoded.append(1) or decode(data))
    batches = feed_of(dataset, tmp_path / "b").training([SIZE], 36, 0)
    if not room:
        batches.streams[0].views.pictures.budget = 0
    torch.testing.assert_close([batches[step] for step in range(3)][2], expected)
    assert len(decoded) == (36 if room else 108)


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 40), st.integers(0, 2**32))
def test_each_pass_shows_every_image_once_under_a_new_view(count, seed):
    order = Order(np.zeros(count, np.int64), balanced=False, seed=seed)
    drawn = [order[position] for position in range(3 * count)]
    assert sorted(drawn) == [(image, view) for image in range(count) for view in range(3)]


def test_balanced_sampling_evens_out_the_classes_without_repeating_a_view():
    labels = np.array([0] * 970 + [2] * 30)
    order = Order(labels, True, 0)
    drawn = [order[position] for position in range(order.cycle)]
    assert sum(labels[image] == 2 for image, _ in drawn[:100]) == 50
    assert len(set(drawn)) == len(drawn)
    assert len({image for image, _ in drawn}) == 1000
    assert Order(labels, True, 0)[1234] == drawn[1234]


@settings(max_examples=60, derandomize=True, deadline=None)
@given(st.integers(1, 300), st.integers(1, 300), st.sampled_from([(32, 32), (16, 64), (48, 24)]))
def test_any_image_fills_the_input_unless_it_is_padded(width, height, size):
    white = Image.new("RGB", (width, height), "white")
    for fit in ("crop", "stretch", "pad"):
        pixels = np.asarray(Preprocess.of([], size, fit).apply(white))
        assert pixels.shape == (*size, 3)
        assert (pixels.max() if fit == "pad" else pixels.min()) == 255


def test_cropping_equals_resizing_and_then_cutting_out_the_centre():
    image = Image.fromarray(
        np.random.default_rng(0).integers(256, size=(90, 141, 3), dtype=np.uint8)
    )
    plain = image.resize((58, 37), Image.Resampling.BICUBIC).crop((13, 2, 45, 34))
    actual = Preprocess.of([], SIZE, "crop").apply(image)
    assert np.abs(np.asarray(actual, int) - np.asarray(plain, int)).max() <= 1


@pytest.mark.filterwarnings("ignore:.*pin_memory")
def test_loader_processes_give_the_same_batches(dataset, tmp_path):
    here, there = (feed_of(dataset, tmp_path / n).training([SIZE], 8, 0) for n in "ab")
    loaded = list(load(there, range(3, 20), SimpleNamespace(is_gpu=True, count=1)))
    torch.testing.assert_close(loaded, [here[step] for step in range(3, 20)], rtol=0, atol=0)


@pytest.mark.parametrize(
    ("size", "images", "resize"),
    [((224, 224), (480, 640), 256), ((32, 64), (480, 640), 55), ((64, 256), (100, 400), 73)],
)
def test_resize_is_enough_for_the_datasets_images_to_cover_the_crop(size, images, resize):
    assert Preprocess.of([], size, "crop", [images]).resize == resize
