"""The stored things that a job's spec names: its dataset, and uploaded or trained weights."""

from dataclasses import dataclass

from sqlalchemy.orm import Session

from hkd.defaults import resolve
from hkd.errors import InvalidInput, no_student
from hkd.resources import DatasetSummary, WeightsInfo
from hkd.spec import JobSpec
from hkd_store import subjects
from hkd_store.tables import DatasetRow, JobRow, ModelRow


@dataclass(frozen=True)
class Inputs:
    dataset: DatasetRow
    weights: dict[str, ModelRow | JobRow]

    @property
    def task_ids(self) -> set[int]:
        return {self.dataset.task_id, *(row.task_id for row in self.weights.values())}

    def resolve(self, spec: JobSpec) -> JobSpec:
        """`spec`, checked, with the defaults that can be known so far."""
        infos = {
            id: WeightsInfo.model_validate(row.weights_info) for id, row in self.weights.items()
        }
        # A file that has not been read yet may name its classes itself.
        classes_known = all(row.folder or infos[id].classes for id, row in self.weights.items())
        summary = self.dataset.summary if classes_known else None
        return resolve(spec, DatasetSummary.model_validate(summary) if summary else None, infos)


def gather(session: Session, project: str, spec: JobSpec) -> Inputs:
    dataset = subjects.find(session, DatasetRow, project, spec.dataset, "dataset")
    _refuse_failed(dataset, "dataset")
    weights: dict[str, ModelRow | JobRow] = {}
    for field, model in (("teacher", spec.teacher), ("student", spec.student)):
        if model and model.name.startswith("mdl_"):
            weights[model.name] = upload = subjects.find(
                session, ModelRow, project, model.name, field
            )
            _refuse_failed(upload, field)
        elif model and model.name.startswith("job_"):
            weights[model.name] = job = subjects.find(session, JobRow, project, model.name, field)
            if job.status != "succeeded":
                raise no_student(field, job.id, job.status)
    return Inputs(dataset, weights)


def _refuse_failed(row: DatasetRow | ModelRow, field: str) -> None:
    if row.error is not None:
        raise InvalidInput(
            f"{row.noun}_failed", f"{field}: {row.id} could not be read. {row.error['message']}"
        )
