import pytest
import timm

from hkd import catalogue
from hkd.defaults import resolve
from hkd.errors import InvalidInput
from hkd.resources import DatasetSummary, WeightsInfo
from hkd.spec import parse_spec
from hkd_core.models.survey import describe

PHOTOS = {
    "digest": "",
    "classes": ["Cat", "sea lion"],
    "splits": {"train": 2000, "val": 200, "test": 0, "unlabelled": 0},
    "class_counts": [1000, 1000],
    "made_splits": [],
    "median_size": (480, 640),
    "median_elongation": 1.33,
    "warnings": [],
}


def resolved(data=None, weights=None, **fields):
    spec = {"dataset": "ds", "teacher": "convnext_tiny.fb_in1k", "student": "resnet18"} | fields
    return resolve(parse_spec(spec), DatasetSummary(**PHOTOS | (data or {})), weights or {})


def uploaded(*classes, **fields):
    return {"mdl_1": WeightsInfo(architecture="resnet50", classes=classes, **fields)}


def test_the_four_field_job_gets_every_default_and_keeps_them():
    spec = resolved()
    sections = [spec.teacher, spec.student, spec.training, spec.training.augment]
    unset = [name for section in sections for name, value in section if value is None]
    assert unset == ["max_minutes", "views", "patience"]
    assert (spec.training.image_size, spec.teacher.image_size) == (224, 224)
    assert (spec.training.fit, spec.training.metric) == ("crop", "top1")
    assert resolve(spec, DatasetSummary(**PHOTOS), {}) == spec


def test_elongated_frames_are_kept_whole_and_in_proportion():
    training = resolved({"median_size": (256, 1600), "median_elongation": 6.25}).training
    assert (training.fit, training.image_size) == ("stretch", (96, 576))
    assert training.augment.crop_scale == 0.9


def test_small_images_are_not_enlarged_without_end():
    assert resolved({"median_size": (32, 32)}).training.image_size == 128
    assert resolved({"median_size": (8, 8)}).training.image_size == 64


@pytest.mark.parametrize("counts", [[1940, 60], [650, 650, 640, 60], [1500] + [50] * 10])
def test_skewed_classes_get_a_balanced_metric(counts):
    assert resolved({"class_counts": counts}).training.metric == "balanced_accuracy"


def test_unlabelled_images_are_used_only_with_a_teacher():
    data = {"splits": PHOTOS["splits"] | {"unlabelled": 50_000}}
    assert resolved(data).training.unlabelled_ratio == 0.5
    assert resolved(data, method="none").training.unlabelled_ratio == 0


@pytest.mark.parametrize(
    ("teacher", "size"),
    [("resnet50", 128), ("vit_small_patch14_dinov2", 126), ("mixer_b16_224", 224)],
)
def test_the_teacher_takes_the_students_size_if_it_can(teacher, size):
    assert resolved(teacher=teacher, training={"image_size": 128}).teacher.image_size == size


def test_a_users_teacher_that_knows_the_classes_keeps_its_size_and_is_not_adapted():
    weights = uploaded("Sea_Lion", "dog", "cat", image_size=160)
    teacher = resolved(weights=weights, teacher="mdl_1").teacher
    assert (teacher.image_size, teacher.epochs) == (160, None)


def test_a_users_teacher_from_another_task_is_adapted():
    assert resolved(weights=uploaded("oak", "elm"), teacher="mdl_1").teacher.epochs


@pytest.mark.parametrize(
    ("fields", "code", "message"),
    [
        ({"student": "resnet-18"}, "unknown_model", "student: .*Did you mean resnet18"),
        ({"teacher": "resnet50.best"}, "unknown_model", "teacher: .*resnet50.a1_in1k"),
        ({"teacher": "hf-hub:some/one"}, "unknown_model", "teacher: there is no model"),
        ({"teacher": "test_vit4"}, "weights_unavailable", "teacher: .*random teacher"),
        ({"teacher": None}, "invalid_spec", "teacher: method sfkd needs one"),
        (
            {"student": {"name": "test_vit4", "pretrained": True}},
            "weights_unavailable",
            "student.pre",
        ),
        ({"method": "pta"}, "invalid_spec", "method: .*Did you mean pat"),
        ({"method": {"name": "pat", "querys": 4}}, "invalid_spec", "method.querys: .*mean queries"),
        ({"training": {"image_size": 0}}, "invalid_spec", "^training.image_size: .*equal to 8.$"),
        ({"training": {"unlabelled_ratio": 0.5}}, "invalid_spec", "no unlabelled images"),
        ({"teacher": {"name": "resnet50", "adapt": "none"}}, "class_mismatch", "teacher.adapt"),
        (
            {"teacher": "mdl_1", "weights": uploaded("cat", "seal")},
            "class_mismatch",
            "of the dataset: sea lion.*dataset lacks: seal",
        ),
    ],
)
def test_refusals_name_the_field_and_the_way_out(fields, code, message):
    with pytest.raises(InvalidInput, match=message) as refusal:
        resolved(**fields)
    assert refusal.value.code == code


@pytest.mark.parametrize(
    ("student", "size", "advice"),
    [
        ("convnext_tiny", 16, "Use 32"),
        ("deit_tiny_patch16_224", 100, "Use 96"),
        ("resmlp_12_224", 128, "Use 224"),
    ],
)
def test_an_impossible_size_is_refused_before_the_dataset_is_known(student, size, advice):
    fields = {
        "dataset": "ds",
        "student": student,
        "method": "none",
        "training": {"image_size": size},
    }
    with pytest.raises(InvalidInput, match=f"training.image_size: {student} .*{advice}"):
        resolve(parse_spec(fields), None, {})


def test_the_catalogue_is_that_of_the_installed_timm():
    assert [entry.name for entry in catalogue.search("")] == sorted(timm.list_models())
    for name in (
        "convnext_tiny",
        "resmlp_12_224",
        "swin_pico_patch4_window7_224",
        "mobilenetv1_100",
    ):
        assert catalogue.lookup(name, "model") == describe(name)


def test_the_default_schedule_sees_every_unlabelled_image():
    splits = {"train": 500, "val": 50, "test": 0, "unlabelled": 50_000}
    assert resolved({"splits": splits}).training.epochs == 100


def test_a_finished_job_brings_its_fit():
    weights = uploaded("cat", "sea lion", fit="pad")
    assert resolved(weights=weights, teacher="mdl_1").training.fit == "pad"


def test_letter_case_does_not_count():
    fields = {"dataset": "ds", "student": "resnet18", "method": "none", "training": {"fit": "pad"}}
    typed = {"Dataset": "ds", "Student": "ResNet18", "METHOD": "None", "Training": {"Fit": "Pad"}}
    assert parse_spec(typed) == parse_spec(fields)


@pytest.mark.parametrize(("images", "epochs"), [(100, 60), (850, 20), (2000, 11), (50_000, 8)])
def test_smaller_datasets_get_more_epochs(images, epochs):
    assert resolved({"splits": PHOTOS["splits"] | {"train": images}}).training.epochs == epochs


@pytest.mark.parametrize(
    ("student", "training", "images", "expected"),
    [
        ({"name": "resnet18"}, {}, 2000, ("adamw", 1.5e-3, 32)),
        ({"name": "resnet18", "pretrained": False}, {}, 2000, ("muon", 4e-3, 64)),
        ({"name": "deit_tiny_patch16_224", "pretrained": False}, {}, 500, ("muon", 3e-3, 32)),
        ({"name": "resnet18", "pretrained": False}, {}, 50_000, ("muon", 4e-3, 128)),
        (
            {"name": "resnet18", "pretrained": False},
            {"optimizer": "adamw"},
            2000,
            ("adamw", 1e-3, 32),
        ),
    ],
)
def test_auto_follows_the_student_and_the_data(student, training, images, expected):
    data = {"splits": PHOTOS["splits"] | {"train": images}}
    chosen = resolved(data, student=student, training=training).training
    assert (chosen.optimizer, chosen.lr, chosen.batch_size) == expected
