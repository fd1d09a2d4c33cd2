"""The service's Python client."""

import json
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self
from urllib.parse import quote

import httpx
from httpx_sse import EventSource
from pydantic import BaseModel

from hkd.catalogue import Architecture
from hkd.connection import Connection, Unreachable
from hkd.errors import Conflict, HkdError, InvalidInput, TooLarge
from hkd.packing import PackedFolder
from hkd.predictions import TOP, OnnxFormat, Prediction, Predictions, read_image
from hkd.resources import (
    Artifact,
    Dataset,
    Event,
    ExportTask,
    Job,
    JobStatus,
    MethodInfo,
    Metric,
    Model,
    Page,
)
from hkd.spec import JobSpec, parse_formats, parse_spec
from hkd.sweeps import Sweep, SweepSpec, parse_sweep
from hkd.team import (
    KEY_PREFIX,
    Delivery,
    Key,
    NewKey,
    NewWebhook,
    Pretrained,
    Project,
    Webhook,
    Worker,
)
from hkd.transfers import OnBytes, download, upload

FINISHED = ("ready", "succeeded", "failed", "cancelled")
# An idle event stream carries a comment every 15 seconds.
_STREAM_TIMEOUT = httpx.Timeout(60, connect=30)


class Client:
    """Talks to the service at `url`, else at `HKD_URL`, else at http://127.0.0.1:8000.

    The key is `api_key`, else `HKD_API_KEY`, else, for a service on this machine only, the one in
    `HKD_HOME`. Requests that are safe to repeat ride out an outage of `patience` seconds.
    """

    def __init__(
        self,
        url: str | None = None,
        api_key: str | None = None,
        *,
        timeout: float = 30,
        patience: float = 120,
    ) -> None:
        self._service = Connection(url, api_key, timeout, patience)
        self.url = self._service.url

    def close(self) -> None:
        self._service.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def upload_dataset(
        self,
        data: str | Path | PackedFolder,
        name: str | None = None,
        *,
        progress: OnBytes | None = None,
    ) -> Dataset:
        """Send a folder, an archive or a Parquet file. The answer may still be `processing`."""
        if not isinstance(data, PackedFolder):
            path = Path(data).expanduser()
            data = PackedFolder(path) if path.is_dir() else path
        origin = data.folder if isinstance(data, PackedFolder) else data
        query = {"name": name or _label(origin)}
        return upload(self._service, Dataset, "/datasets", query, data, progress)

    def import_dataset(self, source: str, name: str | None = None) -> Dataset:
        """Have the service fetch `cifar10`, a Hugging Face dataset, or a folder that it allows."""
        options = {"params": _given(name=name), "json": {"source": source}}
        return self._service.send(Dataset, "POST", "/datasets", **options)

    def upload_model(
        self,
        file: str | Path,
        architecture: str,
        classes: Sequence[str] = (),
        *,
        name: str | None = None,
        image_size: int | Sequence[int] | None = None,
        mean: Sequence[float] | None = None,
        std: Sequence[float] | None = None,
        progress: OnBytes | None = None,
    ) -> Model:
        """Send your own weights. `classes` are in the order of the model's outputs."""
        path = Path(file).expanduser()
        query = _given(
            architecture=architecture,
            name=name or _label(path),
            classes=classes,
            image_size=image_size,
            mean=mean,
            std=std,
        )
        try:
            return upload(self._service, Model, "/models", query, path, progress)
        except httpx.InvalidURL:
            raise TooLarge(
                "too_large",
                "classes: the names pass the 64 kB that this client can put in an address. "
                "Shorten them, or send the file with curl.",
            ) from None

    def submit(
        self,
        spec: JobSpec | Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Job:
        """Queue a job, given as a spec, as keywords, or both. A retry never makes a second one."""
        given = spec.model_dump() if isinstance(spec, JobSpec) else spec or {}
        body = parse_spec({**given, **fields}).model_dump(mode="json")
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._service.send_patiently(Job, "POST", "/jobs", json=body, headers=headers)

    def dataset(self, dataset_id: str) -> Dataset:
        return self._service.send_patiently(Dataset, "GET", _path("datasets", dataset_id))

    def model(self, model_id: str) -> Model:
        return self._service.send_patiently(Model, "GET", _path("models", model_id))

    def job(self, job_id: str) -> Job:
        return self._service.send_patiently(Job, "GET", _path("jobs", job_id))

    def datasets(self) -> Iterator[Dataset]:
        return self._items(Dataset, "/datasets")

    def models(self) -> Iterator[Model]:
        return self._items(Model, "/models")

    def jobs(self, status: JobStatus | None = None, dataset: str | None = None) -> Iterator[Job]:
        return self._items(Job, "/jobs", **_given(status=status, dataset=dataset))

    def metrics(self, job_id: str) -> Iterator[Metric]:
        return self._items(Metric, _path("jobs", job_id, "metrics"), most=10_000)

    def artifacts(self, job_id: str) -> list[Artifact]:
        return list(self._items(Artifact, _path("jobs", job_id, "artifacts")))

    def architectures(self, query: str = "") -> Iterator[Architecture]:
        """timm's, whose name or family contains `query`."""
        return self._items(Architecture, "/architectures", most=10_000, q=query)

    def methods(self) -> list[MethodInfo]:
        return list(self._items(MethodInfo, "/methods"))

    def wait[Work: (Dataset, Model, Job, Sweep, ExportTask)](
        self,
        work: Work,
        timeout: float | None = None,
        progress: Callable[[Work], None] | None = None,
    ) -> Work:
        """The dataset, model, job, sweep or export, once ready or succeeded. Raises if not."""
        path = _path(f"{type(work).__name__.removesuffix('Task').lower()}s", work.id)
        start = time.monotonic()
        while work.status not in FINISHED:
            waited = time.monotonic() - start
            if timeout is not None and waited >= timeout:
                raise HkdError("timeout", f"{work.id} is still {work.status} after {timeout:g} s.")
            # Late by little more than a hundredth of the wait.
            time.sleep(min(0.05 + waited / 100, 1))
            work = self._service.send_patiently(type(work), "GET", path)
            if progress:
                progress(work)
        if work.status == "cancelled":
            raise Conflict("cancelled", f"{work.id} was cancelled.")
        if work.error:
            raise HkdError(work.error.code, f"{work.id} failed: {work.error.message}")
        return work

    def events(self, job_id: str, after: int = 0) -> Iterator[Event]:
        """The job's events with a `seq` above `after`, each once, until the job ends."""
        outage, has_ended = self._service.outage(), False
        while True:
            try:
                for event in self._read_events(job_id, after):
                    after, outage = event.seq, self._service.outage()
                    yield event
                    if event.type == "status" and event.data["status"] in FINISHED:
                        return
            except Unreachable as error:
                outage.wait(error)
                continue
            if has_ended:
                return
            # A clean end with no last status: a service shutting down, or `after` was the last.
            if not (has_ended := self.job(job_id).status in FINISHED):
                time.sleep(0.5)

    def cancel(self, job_id: str) -> Job:
        return self._service.send(Job, "POST", _path("jobs", job_id, "cancel"))

    def pause(self, job_id: str) -> Job:
        """A running job is `pausing` until it has saved a checkpoint."""
        return self._service.send(Job, "POST", _path("jobs", job_id, "pause"))

    def resume(self, job_id: str) -> Job:
        """Queue a paused, failed or cancelled job again. It goes on from its last checkpoint."""
        return self._service.send(Job, "POST", _path("jobs", job_id, "resume"))

    def delete_dataset(self, dataset_id: str) -> None:
        self._delete(_path("datasets", dataset_id))

    def delete_model(self, model_id: str) -> None:
        self._delete(_path("models", model_id))

    def delete_job(self, job_id: str) -> None:
        self._delete(_path("jobs", job_id))

    def download(self, job_id: str, folder: str | Path) -> list[Path]:
        """Save the job's artifacts. Files of the same names are replaced once all have arrived."""
        artifacts = self.artifacts(job_id)
        if not artifacts:
            status = self.job(job_id).status
            raise Conflict("no_artifacts", f"{job_id} has no files: its status is {status}.")
        routes = {_path("jobs", job_id, "artifacts", it.name): it for it in artifacts}
        return download(self._service, routes, Path(folder).expanduser())

    def export(
        self, job_id: str, formats: str | Sequence[str], *, opset: int | None = None
    ) -> ExportTask:
        """Have files in more formats added to a finished job. `wait` for it, then `download`."""
        names = [formats] if isinstance(formats, str) else list(formats)
        body = parse_formats({"formats": names, "opset": opset}).model_dump(mode="json")
        path = _path("jobs", job_id, "exports")
        return self._service.send_patiently(ExportTask, "POST", path, json=body)

    def exports(self, job_id: str | None = None) -> Iterator[ExportTask]:
        return self._items(ExportTask, "/exports", **_given(job=job_id))

    def cancel_export(self, export_id: str) -> ExportTask:
        return self._service.send(ExportTask, "POST", _path("exports", export_id, "cancel"))

    def predict(
        self,
        job_id: str,
        image: str | Path | bytes,
        *,
        top: int = TOP,
        format: OnnxFormat | None = None,
    ) -> list[Prediction]:
        """What the job's student makes of an image file or its bytes, best first."""
        path, query = _path("jobs", job_id, "predict"), _given(top=top, format=format)
        options = {"params": query, "content": read_image(image)}
        return self._service.send_patiently(Predictions, "POST", path, **options).predictions

    def submit_sweep(
        self,
        spec: SweepSpec | Mapping[str, Any] | None = None,
        *,
        idempotency_key: str | None = None,
        **fields: Any,
    ) -> Sweep:
        """As `submit`, but `student` and `method` may be lists, and there may be a `budget`."""
        given = spec.model_dump() if isinstance(spec, SweepSpec) else spec or {}
        body = parse_sweep({**given, **fields}).model_dump(mode="json")
        headers = {"Idempotency-Key": idempotency_key or uuid.uuid4().hex}
        return self._service.send_patiently(Sweep, "POST", "/sweeps", json=body, headers=headers)

    def sweep(self, sweep_id: str) -> Sweep:
        return self._service.send_patiently(Sweep, "GET", _path("sweeps", sweep_id))

    def sweeps(self) -> Iterator[Sweep]:
        return self._items(Sweep, "/sweeps", most=100)

    def cancel_sweep(self, sweep_id: str) -> Sweep:
        """Its jobs that have succeeded stay."""
        return self._service.send(Sweep, "POST", _path("sweeps", sweep_id, "cancel"))

    def resume_sweep(self, sweep_id: str) -> Sweep:
        """Queue its paused, failed and cancelled jobs again. Clear losers stay stopped."""
        return self._service.send(Sweep, "POST", _path("sweeps", sweep_id, "resume"))

    def delete_sweep(self, sweep_id: str) -> None:
        """With its jobs, the best one included."""
        self._delete(_path("sweeps", sweep_id))

    def create_webhook(self, url: str) -> NewWebhook:
        return self._service.send(NewWebhook, "POST", "/webhooks", json={"url": url})

    def webhooks(self) -> Iterator[Webhook]:
        return self._items(Webhook, "/webhooks")

    def deliveries(self, webhook_id: str) -> Iterator[Delivery]:
        return self._items(Delivery, _path("webhooks", webhook_id, "deliveries"))

    def delete_webhook(self, webhook_id: str) -> None:
        self._delete(_path("webhooks", webhook_id))

    def projects(self) -> Iterator[Project]:
        """All of them for the administrator, and otherwise the key's own."""
        return self._items(Project, "/projects")

    def project(self, name: str) -> Project:
        return self._service.send_patiently(Project, "GET", _path("projects", name))

    def set_project(self, name: str, **settings: int | list[str] | None) -> Project:
        """Change the given fields of `hkd.team.ProjectSettings`. None lifts a limit."""
        return self._service.send(Project, "PATCH", _path("projects", name), json=settings)

    def create_key(self, name: str, project: str) -> NewKey:
        return self._service.send(NewKey, "POST", "/keys", json={"name": name, "project": project})

    def keys(self, project: str | None = None) -> Iterator[Key]:
        return self._items(Key, "/keys", **_given(project=project))

    def revoke_key(self, key_id: str) -> None:
        if KEY_PREFIX in key_id:
            # A proxy would log it as part of the address.
            raise InvalidInput("invalid_id", "That is a key. Give its id, which `hkd keys` lists.")
        self._delete(_path("keys", key_id))

    def weights(self) -> Iterator[Pretrained]:
        return self._items(Pretrained, "/weights")

    def workers(self) -> Iterator[Worker]:
        return self._items(Worker, "/workers")

    def _items[Answer: BaseModel](
        self, kind: type[Answer], path: str, most: int = 1000, **query: Any
    ) -> Iterator[Answer]:
        """A reader that wants more than the first page gets pages of `most` items."""
        page_of = Page[kind]  # type: ignore[valid-type]
        while True:
            page = self._service.send_patiently(page_of, "GET", path, params=query)
            yield from page.items
            if page.next is None:
                return
            query |= {"after": page.next, "limit": most}

    def _read_events(self, job_id: str, after: int) -> Iterator[Event]:
        path, headers = _path("jobs", job_id, "events"), {"Last-Event-ID": str(after)}
        with self._service.stream("GET", path, headers=headers, timeout=_STREAM_TIMEOUT) as body:
            for sent in EventSource(body).iter_sse():
                if sent.data:
                    fields = {"seq": sent.id, "type": sent.event, "data": json.loads(sent.data)}
                    yield Event.model_validate(fields)

    def _delete(self, path: str) -> None:
        with self._service.stream("DELETE", path) as response:
            response.read()


def _path(*parts: str) -> str:
    if any(part in ("", ".", "..") for part in parts):
        raise InvalidInput("invalid_id", f"{'/'.join(parts)}: an id is missing.")
    return "".join(f"/{quote(part, safe='')}" for part in parts)


def _given(**query: Any) -> dict[str, Any]:
    return {name: value for name, value in query.items() if value is not None}


def _label(path: Path) -> str:
    name = path.resolve().name if path.name in ("", "..") else path.name
    return "".join(filter(str.isprintable, name))[:200] or "upload"
