"""What a job under `training.recipe: paper` reports beside its result."""

from collections.abc import Iterator

from hkd.catalogue import lookup
from hkd.recipes import departures
from hkd.resources import PaperProtocol
from hkd_core.cast import Cast
from hkd_core.training.loop import Finish


def protocol(cast: Cast, last: float, finish: Finish) -> PaperProtocol:
    """`last` is the exported student's score, and stands for that of the last epoch."""
    best, epoch = finish.best_score, finish.best_epoch
    if epoch == finish.epochs or last > best:
        best, epoch = last, finish.epochs
    differences = list(_differences(cast, finish.parts))
    return PaperProtocol(last=last, best=best, best_epoch=epoch, differences=differences)


def _differences(cast: Cast, parts: int) -> Iterator[str]:
    training, teacher = cast.spec.training, cast.teacher
    student = cast.student
    batch_norm = not student.is_timm or lookup(student.info.architecture, "student").batch_norm
    yield from departures(cast.spec, batch_norm, cast.summary)
    if cast.split in cast.summary.made_splits:
        yield "The scored images were taken from the training split, and not trained on."
    if parts > 1:
        yield f"To fit in memory, each batch ran in {parts} parts, which batch norm saw apart."
    if teacher and teacher.adaptation != "none":
        yield "hkd adapted the teacher to the dataset, so it is not the papers' checkpoint."
    if teacher:
        yield "The method is our implementation, and values that its paper leaves open are ours."
    yield "The range of the crops is ours."
    if training.optimizer == "sgd":
        yield "SGD's Nesterov momentum of 0.9 is ours."
    if training.ema:
        yield "The scores are of the weights' moving average, whose decay is ours."
    if training.augment.mixup or training.augment.cutmix:
        yield "Mixup and CutMix are drawn for each image, not once for a batch."
    precision = "bf16" if cast.device.bf16 else "float32"
    devices = "one device" if training.devices == 1 else f"{training.devices} devices"
    yield f"It ran on {devices}, in {precision}; the papers' ImageNet runs had four."
