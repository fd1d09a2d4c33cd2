"""The job spec. `hkd.defaults` fills in what is left as None, from the data and the models."""

from collections.abc import Iterable, Mapping
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import (
    AfterValidator,
    BeforeValidator,
    Discriminator,
    Field,
    Tag,
    ValidationError,
    model_validator,
)

from hkd.errors import InvalidInput, suggestion
from hkd.method_specs import METHODS, MethodSpec, SfkdSpec
from hkd.section import Section as Section
from hkd.spelling import tidy

Side = Annotated[int, Field(ge=8, le=2048)]
Share = Annotated[float, Field(gt=0, le=1)]
Name = Annotated[str, Field(min_length=1, max_length=200, pattern=r"^[^\x00-\x1f]*$")]
Priority = Annotated[int, Field(ge=-100, le=100)]
Fit = Literal["crop", "stretch", "pad"]
MetricName = Literal["top1", "balanced_accuracy", "macro_f1"]
Format = Literal["onnx", "int8", "torchscript", "pt2", "safetensors"]
Opset = Annotated[int, Field(ge=13, le=23)]
OPSET = 18

# Tells a number from a pair before validating, so that a bad value gets one message, not two.
_BY_FORM = Discriminator(lambda value: "pair" if isinstance(value, list | tuple) else "number")
ImageSize = Annotated[
    Annotated[Side, Tag("number")] | Annotated[tuple[Side, Side], Tag("pair")], _BY_FORM
]
CropScale = Annotated[
    Annotated[Share, Tag("number")] | Annotated[tuple[Share, Share], Tag("pair")], _BY_FORM
]


def height_width(size: int | tuple[int, int]) -> tuple[int, int]:
    return (size, size) if isinstance(size, int) else size


class TeacherSpec(Section):
    name: Name
    """A timm name, an uploaded model's id or a finished job's id."""
    adapt: Literal["auto", "linear", "finetune", "none"] = "auto"
    """`auto` leaves alone a teacher that knows the dataset's classes, and fine-tunes any other."""
    image_size: ImageSize | None = None
    """The student's, unless the teacher cannot take it."""
    epochs: Annotated[int, Field(ge=1, le=1000)] | None = None
    """Epochs of adaptation."""


class StudentSpec(Section):
    name: Name
    """A timm name, an uploaded model's id or a finished job's id."""
    pretrained: bool | None = None
    """True where there are weights to start from."""


class Augment(Section):
    """Governs adaptation, distillation and baseline alike."""

    flip: bool = True
    """Mirror half of the views, left to right."""
    crop_scale: CropScale | None = None
    """The least share of the image's area that a view shows, or `[least, most]`."""
    colour: Annotated[float, Field(ge=0, le=1)] = 0.0
    """Strength of the changes to brightness, contrast and saturation."""
    randaugment: Annotated[int, Field(ge=0, le=10)] | None = None
    """RandAugment's magnitude; 0 turns it off."""
    mixup: Annotated[float, Field(ge=0, le=10)] | None = None
    """α of mixup's Beta distribution; 0 turns it off."""
    cutmix: Annotated[float, Field(ge=0, le=10)] | None = None
    """α of CutMix's. With mixup too, each takes half of the views."""
    erase: Annotated[float, Field(ge=0, le=1)] | None = None
    """The share of the views in which a rectangle is replaced by noise."""

    @model_validator(mode="after")
    def _ordered_scale(self) -> Self:
        if isinstance(self.crop_scale, tuple) and self.crop_scale[0] > self.crop_scale[1]:
            raise ValueError("crop_scale is [least, most]: put the smaller share first")
        return self


class Training(Section):
    recipe: Literal["auto", "paper"] = "auto"
    """Fills in what is left out. `paper` is the protocol that PAT and SFKD were published with."""
    epochs: Annotated[int, Field(ge=1, le=10_000)] | None = None
    batch_size: Annotated[int, Field(ge=2, le=8192)] | None = None
    image_size: ImageSize | None = None
    """The student's, in training and in the export: a side, or `[height, width]`."""
    lr: Annotated[float, Field(gt=0, le=1e6)] | None = None
    """The peak learning rate."""
    optimizer: Literal["adamw", "muon", "sgd"] | None = None
    schedule: Literal["cosine", "step"] | None = None
    """`step` cuts the rate tenfold after each 30% of the phase."""
    final_lr: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """Where the cosine ends."""
    warmup: Annotated[float, Field(ge=0, le=0.9)] | None = None
    """The share of the steps over which the rate rises."""
    weight_decay: Annotated[float, Field(ge=0, le=1)] | None = None
    clip: Annotated[float, Field(ge=0, le=1e6)] | None = None
    """The most that the gradient's norm may be; 0 turns it off."""
    ema: Annotated[float, Field(ge=0, lt=1)] | None = None
    """The decay of a moving average of the weights, which is scored and shipped; 0 turns it off."""
    label_smoothing: Annotated[float, Field(ge=0, le=0.9)] = 0.1
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    fit: Fit | None = None
    """Ordinary photos are cropped, and elongated frames stretched."""
    augment: Augment = Augment()
    metric: MetricName | None = None
    """Chooses the checkpoint. With any but `top1`, classes are sampled evenly."""
    unlabelled_ratio: Annotated[float, Field(ge=0, le=0.95)] | None = None
    """The share of each batch that comes from the `unlabelled` split."""
    max_minutes: Annotated[float, Field(ge=0.1, le=100_000)] | None = None
    """The job's running time. The schedule is fitted to it, and `epochs` is then the most."""
    views: Annotated[int, Field(ge=1, le=10_000)] | None = None
    """Views of each image. They repeat after so many epochs, which then need no teacher."""
    grow_from: Annotated[float, Field(ge=0.25, le=1)] = 1
    """The share of its side at which the student first sees the views, which then grow."""
    patience: Annotated[int, Field(ge=1, le=1000)] | None = None
    """After so many epochs with no gain on `val`, training winds down in one more."""
    devices: Annotated[int, Field(ge=1, le=16)] = 1
    """Devices of one machine that share each batch."""


def _with_source(formats: list[Format]) -> list[Format]:
    source: list[Format] = ["onnx"] if "int8" in formats else []
    return list(dict.fromkeys([*formats, *source]))


Formats = Annotated[list[Format], Field(max_length=10), AfterValidator(_with_source)]


class Export(Section):
    formats: Formats = ["onnx", "torchscript", "safetensors"]  # noqa: RUF012
    """`safetensors` is always written, since later jobs start from it. `int8` brings `onnx`."""
    opset: Opset = OPSET
    """Of the ONNX files."""


class MoreFormats(Section):
    """Files to add to a finished job. Each takes the place of any of its name."""

    formats: Formats
    """`int8` brings `onnx`, and needs the job's dataset."""
    opset: Opset | None = None
    """Of the ONNX files. Left out, it is that of the job's."""

    @model_validator(mode="after")
    def _something_new(self) -> Self:
        self.formats = [name for name in self.formats if name != "safetensors"]
        if not self.formats:
            raise ValueError(
                "formats: name onnx, int8, torchscript or pt2. Every job has its safetensors"
            )
        return self


SHORT = BeforeValidator(lambda value: {"name": value} if isinstance(value, str) else value)


class JobSpec(Section):
    """A string is short for `{"name": ...}` in `teacher`, `student` and `method`."""

    dataset: Name
    teacher: Annotated[TeacherSpec | None, SHORT] = None
    student: Annotated[StudentSpec, SHORT]
    method: Annotated[MethodSpec, Field(discriminator="name"), SHORT] = SfkdSpec()
    training: Training = Training()
    export: Export = Export()
    baseline: bool = False
    """Also train the student alone, for as many steps, and report its score."""
    priority: Priority = 0
    """Among a project's queued jobs, the highest starts first. It stops no running job."""

    @model_validator(mode="after")
    def _has_teacher(self) -> Self:
        if self.teacher is None and self.method.name != "none":
            raise ValueError(
                f"teacher: method {self.method.name} needs one. Name a teacher, "
                "or use method none to train the student alone"
            )
        return self

    @model_validator(mode="after")
    def _published_method(self) -> Self:
        if self.training.recipe == "paper":
            given = self.method.model_dump(exclude_unset=True) | {"name": self.method.name}
            self.method = self.method.model_copy(update=self.method.published | given)
        return self


def parse_spec(fields: Any) -> JobSpec:
    return parse(JobSpec, fields)


def parse_formats(fields: Any) -> MoreFormats:
    return parse(MoreFormats, fields, "body")


def parse[Root: Section](root: type[Root], fields: Any, noun: str = "spec") -> Root:
    try:
        return root.model_validate(tidy(fields, noun))
    except ValidationError as error:
        raise InvalidInput("invalid_spec", explain(error.errors(), root)) from None


def explain(errors: Iterable[Mapping[str, Any]], root: type[Section] = JobSpec) -> str:
    """Pydantic's errors as sentences that begin with the field, as the user wrote it."""
    return " ".join(_sentence(error, root) for error in list(errors)[:10])


def _sentence(error: Mapping[str, Any], root: type[Section]) -> str:
    steps = list(error["loc"][1:] if error["loc"][:1] == ("body",) else error["loc"])
    shown = [
        str(step)
        for before, step in zip([None, *steps], steps, strict=False)
        if step not in ("number", "pair")
        and not ((before == "method" or isinstance(before, int)) and step in METHODS)
    ]
    field = ".".join(shown)
    match error["type"]:
        case "extra_forbidden" if known := _fields_beside(steps, root):
            hint = suggestion(str(steps[-1]), known)
            cause = f"there is no such field.{hint} Known here: {', '.join(known)}"
        case "extra_forbidden":
            cause = "there is no such field. Leave it out"
        case "missing":
            cause = "it is required"
        case "union_tag_invalid":
            name = error["ctx"]["tag"]
            hint = suggestion(name, METHODS)
            cause = f"there is no method {name!r}.{hint} Choose from {', '.join(METHODS)}"
        case "union_tag_not_found":
            cause = f"it needs a name, one of {', '.join(METHODS)}"
        case "model_type" | "model_attributes_type":
            field, cause = field or "spec", "it should be an object with named fields"
        case _:
            cause = error["msg"].removeprefix("Value error, ")
    return f"{field}: {cause}." if field else f"{cause}."


def _fields_beside(steps: list[Any], root: type[Section]) -> list[str]:
    """The fields of the part of a spec that `steps` ends in."""
    section: Any = root
    for step in (step for step in steps[:-1] if not isinstance(step, int)):
        if step in METHODS:
            section = METHODS[step]
        elif step in section.model_fields:
            annotation = section.model_fields[step].annotation
            section = (get_args(annotation) or [annotation])[0]
        else:
            return []
    return list(section.model_fields)
