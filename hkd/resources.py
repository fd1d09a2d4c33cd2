"""What the service answers with, and the engine reports: shared by API, client and worker."""

from datetime import datetime
from typing import Annotated, Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from hkd.spec import Fit, Format, ImageSize, JobSpec, MetricName, Name, Section

SplitName = Literal["train", "val", "test", "unlabelled"]
Phase = Literal["preparing", "teacher", "distilling", "baseline", "exporting"]
JobStatus = Literal["queued", "running", "paused", "succeeded", "failed", "cancelled"]
UploadStatus = Literal["processing", "ready", "failed"]


class Resource(BaseModel):
    model_config = ConfigDict(use_attribute_docstrings=True)


class Page[Item](Resource):
    items: list[Item]
    next: str | None = None


class Failure(Resource):
    code: str
    message: str


class DatasetSummary(Resource):
    """What ingestion learnt of a dataset: all that a job's defaults and checks depend on."""

    digest: str
    """SHA-256 over the images, labels and splits."""
    task: Literal["classification"] = "classification"
    classes: list[str]
    splits: dict[SplitName, int]
    """Images in each of the four splits."""
    class_counts: list[int]
    """Training images of each class."""
    made_splits: list[SplitName]
    """Splits that hkd carved out of the user's training images."""
    median_size: tuple[int, int]
    """Median height and median width."""
    median_elongation: float
    """Median of the long side over the short side."""
    warnings: list[str]


class Dataset(Resource):
    id: str
    name: str | None
    status: UploadStatus
    images_read: int = 0
    """Progress while it is processing."""
    task: str | None = None
    classes: list[str] = []
    splits: dict[SplitName, int] = {}
    warnings: list[str] = []
    error: Failure | None = None
    created_at: datetime


class WeightsInfo(Section):
    """What it takes to use a weights file. Stored as JSON in its safetensors metadata."""

    architecture: Name
    classes: list[Name] = Field(max_length=100_000)
    """In output order; empty for a model without a head."""
    image_size: ImageSize | None = None
    mean: tuple[float, float, float] | None = None
    std: tuple[Annotated[float, Field(gt=0)], ...] | None = Field(None, min_length=3, max_length=3)
    fit: Fit | None = None
    """Known for weights that hkd trained."""
    layer_norm_eps: Annotated[float, Field(gt=0, le=1)] | None = None
    """Set only where the library that trained the weights has another than timm's."""


class Model(Resource):
    id: str
    name: str | None
    status: UploadStatus
    architecture: str
    classes: list[str]
    image_size: ImageSize | None
    mean: list[float] | None
    std: list[float] | None
    error: Failure | None = None
    created_at: datetime


class Score(Resource):
    top1: float
    balanced_accuracy: float
    macro_f1: float
    worst_class: str
    worst_class_recall: float
    parameters: int


class Gain(Resource):
    """The student's score less its baseline's, in the job's metric."""

    value: float
    low: float
    high: float
    confidence: float
    """Of the interval from `low` to `high`, which is paired by image."""
    verdict: Literal["helped", "within_noise", "hurt"]
    """`within_noise` when the interval holds zero."""


class PaperProtocol(Resource):
    """The student under `training.recipe: paper`, on the scored split and in the job's metric."""

    last: float
    """After the last epoch. These are the weights that are shipped."""
    best: float
    """Of any epoch, as papers often report it. It is chosen on that split, so it flatters."""
    best_epoch: int
    differences: list[str]
    """From the published protocol."""


class ShippedFile(Resource):
    """One of the student's files."""

    name: str
    bytes: int
    latency_ms: float
    """The median for one image, on the result's `hardware`."""
    top1: float | None = None
    """Where this very file was run over the scored split."""
    validation: float | None = None
    """A quantised file's own score on `val`, in the result's `metric`."""
    degraded: bool = False
    """It is quantised, and scores more than a point below the float student."""
    hardware: str | None = None
    """Set only for a file that was added later, and timed on other hardware."""


class Result(Resource):
    split: Literal["val", "test"]
    metric: MetricName
    majority_top1: float
    """The top-1 of always answering with the commonest training class."""
    teacher: Score | None = None
    student: Score
    baseline: Score | None = None
    validation: float | None = None
    """The shipped weights' score on `val`, in `metric`."""
    gain: Gain | None = None
    paper: PaperProtocol | None = None
    files: list[ShippedFile] = []
    hardware: str | None = None
    """The CPU and the threads on which the files and the teacher were timed."""
    teacher_latency_ms: float | None = None
    """The median for one image, in PyTorch."""
    warnings: list[str] = []


class Progress(Resource):
    epoch: int = 0
    """The epoch under way in this phase, from 1."""
    epochs: int = 0
    step: int = 0
    steps: int = 0
    eta_seconds: float | None = None
    """Until the end of the job."""


class Wait(Resource):
    reason: Literal["dataset", "model", "project_limit", "no_worker", "devices", "sweep", "turn"]
    message: str


class Job(Resource):
    id: str
    status: JobStatus
    waiting_for: Wait | None = None
    """Why a queued job has not started."""
    pausing: bool = False
    """It has been asked to pause, and runs until it has saved a checkpoint."""
    phase: Phase | None = None
    progress: Progress = Progress()
    attempt: int = 0
    spec: JobSpec
    sweep: str | None = None
    """The sweep that it is part of."""
    result: Result | None = None
    error: Failure | None = None
    created_at: datetime
    started_at: datetime | None = None
    finished_at: datetime | None = None


class ExportTask(Resource):
    """Adds files to a finished job."""

    id: str
    job: str
    status: Literal["queued", "running", "succeeded", "failed", "cancelled"]
    formats: list[Format]
    opset: int | None = None
    error: Failure | None = None
    created_at: datetime


class Measurement(Resource):
    kind: Literal["step", "epoch"]
    phase: Phase
    epoch: int
    step: int
    values: dict[str, float]

    @property
    def identity(self) -> str:
        """Within a job. Under a time limit, a repeated epoch may end at another step."""
        return f"{self.phase}/{self.kind}/{self.epoch if self.kind == 'epoch' else self.step}"


class Metric(Measurement):
    seq: int


class Event(Resource):
    """One server-sent event. `seq` is its id."""

    seq: int
    type: Literal["status", "metric", "log"]
    data: dict[str, Any]

    @property
    def content(self) -> Job | Metric | str:
        """`data` as what it is: a status's job, a metric, or a line of the log."""
        if self.type == "log":
            return str(self.data["message"])
        return (Job if self.type == "status" else Metric).model_validate(self.data)


class Artifact(Resource):
    name: str
    bytes: int
    sha256: str


class MethodInfo(Resource):
    name: str
    description: str
    options: dict[str, Any]
    """JSON Schema."""
