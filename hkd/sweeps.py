"""A sweep: what is asked for, and the leaderboard that answers it."""

from collections.abc import Callable
from datetime import datetime
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, JsonValue, model_validator

from hkd.errors import InvalidInput
from hkd.method_specs import MethodSpec
from hkd.resources import Failure, JobStatus, Resource, Wait
from hkd.section import Section
from hkd.spec import (
    SHORT,
    Export,
    JobSpec,
    MetricName,
    Name,
    Priority,
    StudentSpec,
    TeacherSpec,
    Training,
    parse,
    parse_spec,
)

AUTO = "auto"
AUTO_STUDENTS = (
    "lcnet_050",
    "mobilenetv3_small_100",
    "mobilenetv2_100",
    "mobilenetv3_large_100",
    "efficientnet_b0",
    "deit_tiny_patch16_224",
    "resnet18",
)
MOST_JOBS = 48

Bound = Annotated[float, Field(gt=0, le=1e6)]
_LISTED = BeforeValidator(lambda value: value if isinstance(value, list | tuple) else [value])
_SOME = Field(min_length=1, max_length=MOST_JOBS)


class Budget(Section):
    """Of the smallest ONNX file that `export.formats` asks for, and of one image."""

    max_megabytes: Bound | None = None
    """In millions of bytes."""
    max_gmacs: Bound | None = None
    """Billions of multiply-accumulates."""
    max_latency_ms: Bound | None = None
    """On the CPU of the worker that measures the students, which `hardware` names."""

    def excess(self, megabytes: float = 0, gmacs: float = 0, latency_ms: float = 0) -> str | None:
        """A sentence for each limit that is passed."""
        figures = [
            (megabytes, "MB", "max_megabytes"),
            (gmacs, "GMACs", "max_gmacs"),
            (latency_ms, "ms", "max_latency_ms"),
        ]
        sentences = [
            f"It takes {figure:.4g} {unit}, and {field} is {most:g}."
            for figure, unit, field in figures
            if (most := getattr(self, field)) is not None and figure > most
        ]
        return " ".join(sentences) or None


class SweepSpec(Section):
    """A job spec in which `student` and `method` may be lists. Each pair of them is a job."""

    dataset: Name
    teacher: Annotated[TeacherSpec | None, SHORT] = None
    student: Annotated[list[Annotated[StudentSpec, SHORT]], _SOME, _LISTED]
    """The name `auto` stands for a short list of proven small architectures."""
    method: Annotated[
        list[Annotated[MethodSpec, Field(discriminator="name"), SHORT]], _SOME, _LISTED
    ] = Field([JobSpec.model_fields["method"].default])
    budget: Budget = Budget()
    stop_early: bool = True
    """Stop a job that is clearly behind a finished one on `val`."""
    training: Training = Training()
    export: Export = Export()
    baseline: bool = False
    """Each job also trains its student alone."""
    priority: Priority = 0

    @model_validator(mode="after")
    def _can_be_ranked(self) -> Self:
        if self.training.recipe == "paper":
            raise ValueError(
                "training.recipe: paper scores every epoch on the final split, which must choose "
                "no winner. Leave it out, or submit separate jobs"
            )
        if not {"onnx", "int8"} & set(self.export.formats):
            raise ValueError("export.formats: a sweep compares ONNX files. Add onnx or int8")
        if (jobs := len(self.students) * len(self.methods)) > MOST_JOBS:
            raise ValueError(
                f"student: with these methods that makes {jobs} jobs, and a sweep has at most "
                f"{MOST_JOBS}. Name fewer students or methods"
            )
        return self

    @property
    def students(self) -> list[StudentSpec]:
        """Each once, with `auto` spelt out."""
        spelt = [
            student.model_copy(update={"name": name})
            for student in self.student
            for name in (AUTO_STUDENTS if student.name == AUTO else [student.name])
        ]
        return list({student.model_dump_json(): student for student in spelt}.values())

    @property
    def methods(self) -> list[MethodSpec]:
        """Each once."""
        return list({method.model_dump_json(): method for method in self.method}.values())

    def jobs_of(self, student: StudentSpec) -> list[JobSpec]:
        """One for each method."""
        common = self.model_dump(exclude_unset=True, include=set(JobSpec.model_fields))
        common["student"] = student.model_dump(exclude_unset=True)
        return [
            parse_spec(common | {"method": it.model_dump(exclude_unset=True) | {"name": it.name}})
            for it in self.methods
        ]

    def sift[Checked](
        self, check: Callable[[list[JobSpec]], Checked]
    ) -> tuple[list[Checked], list["Dropped"]]:
        """What `check` makes of each student's jobs, and the students that it refuses.

        A refusal is an error, unless the student came with `auto` and others pass.
        """
        passed, refusals = [], {}
        for student in self.students:
            jobs = self.jobs_of(student)
            try:
                passed.append(check(jobs))
            except InvalidInput as error:
                if any(student.name == it.name for it in self.student):
                    raise
                refusals[student.name] = error
        if not passed:
            raise next(iter(refusals.values()))
        return passed, [Dropped(student=name, reason=it.message) for name, it in refusals.items()]


def parse_sweep(fields: Any) -> SweepSpec:
    return parse(SweepSpec, fields)


class Footprint(Resource):
    """What a student asks of a device, in the budget's terms."""

    megabytes: float
    gmacs: float
    latency_ms: float


class Entry(Footprint):
    """One job on the leaderboard."""

    job: str
    student: str
    method: str
    options: dict[str, JsonValue] = Field({})
    """What sets it apart from other jobs of this student and method, such as `temperature`."""
    status: JobStatus | Literal["stopped"]
    """`stopped` is a job that the sweep cancelled as a clear loser."""
    score: float | None = None
    """On `val`, in the sweep's metric: of its `file`, or the best so far."""
    pareto: bool = False
    """It has succeeded, and no other such job is as good in score, size and latency at once."""
    within_budget: bool = True
    """False if the trained file came out over the budget. It then cannot be `best`."""
    note: str | None = None
    """Why it was stopped, failed or is over the budget."""

    @property
    def can_win(self) -> bool:
        return self.status == "succeeded" and self.within_budget


class Dropped(Resource):
    """A student that was not trained."""

    student: str
    reason: str
    megabytes: float | None = None
    gmacs: float | None = None
    latency_ms: float | None = None


class Screening(Resource):
    """What came of measuring a sweep's students, beside their footprints."""

    file: str
    hardware: str
    dropped: list[Dropped]


class Sweep(Resource):
    id: str
    status: JobStatus
    waiting_for: Wait | None = None
    """Why nothing of it is running, though something is queued."""
    spec: SweepSpec
    jobs: list[str] = Field([])
    """In the order in which they start. Empty until the students have been measured."""
    leaderboard: list[Entry] = Field([])
    """Succeeded jobs first, and then by score."""
    dropped: list[Dropped] = Field([])
    best: str | None = None
    """The succeeded job within the budget that scores highest on `val`, so far."""
    metric: MetricName | None = None
    file: str | None = None
    """The artifact whose size and latency are shown."""
    hardware: str | None = None
    """The CPU that the latencies were measured on."""
    error: Failure | None = None
    created_at: datetime
    finished_at: datetime | None = None
