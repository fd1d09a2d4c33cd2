"""Wall time of each feature through REST, `hkd.Client` and the command, on small and large inputs.

    python benchmarks/interfaces.py [--database-url URL --broker-url URL] [--only lists ...]

Without URLs it runs on SQLite. It makes its own data, and needs 2 GB of free disk. REST is plain
httpx, which checks no hash and builds no model of an answer.
"""

import hashlib
import json
import os
import subprocess
import tarfile
import time
from collections import deque
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory

import httpx
from service_setup import (
    HKD,
    PROJECT,
    Service,
    job_id,
    options_of,
    row,
    table,
    temporary_service,
    write_images,
)

from hkd import Client
from hkd.packing import read_chunks
from hkd_store import folders
from hkd_store.folders import Written
from hkd_store.tables import JobRow

FEW_JOBS = 100
MB = 10**6
# In which a worker starts the process for its next job.
IDLE_SECONDS = 6
PARTS = ["lists", "downloads", "uploads", "jobs"]
Call = Callable[[], object]


class Images:
    def __init__(self, parent: Path, count: int, side: int) -> None:
        self.folder = write_images(parent / f"{count}-of-{side}", count, side)
        self.archive = self.folder.with_suffix(".tar")
        with tarfile.open(self.archive, "w") as tar:
            tar.add(self.folder, "images")
        self.name = f"{count:,} images of {side} px, {self.archive.stat().st_size / MB:.0f} MB"


class Interfaces:
    def __init__(self, service: Service, rest: httpx.Client, client: Client) -> None:
        self.service, self.rest, self.client = service, rest, client

    def command(self, *arguments: object, embedded: bool = False) -> Call:
        env = self.service.env | ({} if embedded else {"HKD_URL": self.service.url})
        command = [*HKD, *map(str, arguments)]

        def run() -> None:
            done = subprocess.run(command, env=env, capture_output=True, check=False)
            assert done.returncode == 0, done.stderr.decode()

        return run

    def pages(self, path: str, limit: int) -> None:
        query = {"limit": str(limit)}
        while after := self.rest.get(path, params=query).raise_for_status().json()["next"]:
            query["after"] = after

    def start(self) -> None:
        compare("`hkd --help`", None, None, self.command("--help"))
        self.jobs(FEW_JOBS)
        compare("The same with no service running", None, None, self.command("jobs", embedded=True))

    def jobs(self, count: int) -> None:
        compare(
            f"List {count:,} jobs",
            lambda: self.pages("/jobs", 1000),
            lambda: deque(self.client.jobs(), 0),
            self.command("jobs"),
        )

    def metrics(self, number: int, count: int) -> None:
        self.service.add_metrics(number, number, count)
        job = job_id(number)
        compare(
            f"List {count:,} metrics",
            lambda: self.pages(f"/jobs/{job}/metrics", 10_000),
            lambda: deque(self.client.metrics(job), 0),
            self.command("jobs", "metrics", job, "--json"),
        )

    def download(self, number: int, megabytes: int) -> None:
        job, store = job_id(number), self.service.store
        with TemporaryDirectory() as folder:
            file, block, digest = Path(folder, "student.onnx"), os.urandom(MB), hashlib.sha256()
            with file.open("wb") as out:
                for _ in range(megabytes):
                    out.write(block)
                    digest.update(block)
            prefix = folders.stage_upload(store, PROJECT)
            size = store.storage.put(prefix, [(file.name, file)])
            file.unlink()
            with store.database.write() as session:
                stored = session.get_one(JobRow, (PROJECT, job))
                stored.folder = folders.keep(session, Written(prefix, size))
                stored.artifacts = [
                    {"name": file.name, "bytes": size, "sha256": digest.hexdigest()}
                ]

            def by_rest() -> None:
                path = f"/jobs/{job}/artifacts/{file.name}"
                with self.rest.stream("GET", path) as body, file.open("wb") as out:
                    out.writelines(body.raise_for_status().iter_bytes())

            compare(
                f"Download {megabytes} MB",
                by_rest,
                lambda: self.client.download(job, folder),
                self.command("jobs", "download", job, "--out", folder),
                between=file.unlink,
            )
        self.client.delete_job(job)

    def post(self, archive: Path) -> str:
        body = read_chunks(archive, archive.stat().st_size)
        return self.rest.post("/datasets", content=body).raise_for_status().json()["id"]

    def upload(self, images: Images) -> None:
        """REST sends a tar. The other two pack the folder as they send it."""
        compare(
            f"Upload {images.name}",
            lambda: self.post(images.archive),
            lambda: self.client.upload_dataset(images.folder),
            None,
            between=self.delete_datasets,
        )

    def ingest(self, images: Images) -> None:
        def by_rest() -> None:
            path = f"/datasets/{self.post(images.archive)}"
            while (status := self.rest.get(path).json()["status"]) == "processing":
                time.sleep(0.05)
            assert status == "ready"

        compare(
            f"Upload and ingest {images.name}",
            by_rest,
            lambda: self.client.wait(self.client.upload_dataset(images.folder)),
            self.command("datasets", "upload", images.folder),
            between=self.delete_datasets,
        )

    def job(self, images: Images, student: str, side: int, formats: list[str]) -> None:
        """One epoch of the student alone, on data that is there already, and its download."""
        dataset = self.client.wait(self.client.upload_dataset(images.folder)).id
        spec = {
            "student": {"name": student, "pretrained": False},
            "method": "none",
            "training": {"epochs": 1, "image_size": side},
            "export": {"formats": formats},
        }
        file, out = self.service.home / "spec.json", self.service.home / "student"
        file.write_text(json.dumps(spec))

        def by_rest() -> None:
            job = self.rest.post("/jobs", json=spec | {"dataset": dataset}).raise_for_status()
            path = f"/jobs/{job.json()['id']}"
            self.rest.get(f"{path}/events")
            for artifact in self.rest.get(f"{path}/artifacts").json()["items"]:
                body = self.rest.get(f"{path}/artifacts/{artifact['name']}").raise_for_status()
                (out / artifact["name"]).write_bytes(body.content)

        def by_client() -> None:
            self.client.download(
                self.client.wait(self.client.submit(spec, dataset=dataset)).id, out
            )

        def rest_a_while() -> None:
            out.mkdir(exist_ok=True)
            time.sleep(IDLE_SECONDS)

        rest_a_while()
        compare(
            f"A job: {student} at {side} px, to {', '.join(formats)}",
            by_rest,
            by_client,
            self.command("distill", dataset, "--spec", file, "--out", out),
            between=rest_a_while,
        )

    def delete_datasets(self) -> None:
        """Or the next upload of the same data would be ready at once."""
        for dataset in list(self.client.datasets()):
            self.client.delete_dataset(dataset.id)


def compare(name: str, *calls: Call | None, between: Call = lambda: None) -> None:
    def seconds(call: Call) -> str:
        start = time.perf_counter()
        call()
        wall = time.perf_counter() - start
        between()
        return f"{wall:.2f}"

    row(name, *(seconds(call) if call else "-" for call in calls))


def main() -> None:
    parser = options_of(__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--megabytes", type=int, default=500, help="Of the large download.")
    parser.add_argument("--images", type=int, default=10_000, help="Small ones. Large: a 50th.")
    parser.add_argument("--only", nargs="*", choices=PARTS, default=PARTS)
    options = parser.parse_args()
    with temporary_service(options) as service, service.api(), service.client() as client:
        headers = {"Authorization": f"Bearer {service.key}"}
        rest = httpx.Client(base_url=service.url, headers=headers, timeout=600, trust_env=False)
        timed = Interfaces(service, rest, client)
        service.add_jobs(1, FEW_JOBS)
        table("Seconds", "REST", "Client", "Command")
        timed.start()
        if "lists" in options.only:
            service.add_jobs(FEW_JOBS + 1, options.jobs)
            service.settle()
            timed.jobs(options.jobs)
            timed.metrics(1, 200)
            timed.metrics(2, options.jobs)
        if "downloads" in options.only:
            timed.download(3, 10)
            timed.download(4, options.megabytes)
        if "uploads" in options.only:
            sizes = [(300, 224), (options.images, 32), (options.images // 50, 920)]
            datasets = [Images(service.home, count, side) for count, side in sizes]
            for images in datasets:
                timed.upload(images)
            with service.worker():
                for images in datasets:
                    timed.ingest(images)
        if "jobs" in options.only:
            few = Images(service.home, 60, 224)
            with service.worker():
                for name in ("safetensors", "torchscript", "onnx"):
                    timed.job(few, "mobilenetv2_100", 64, [name])
                timed.job(few, "resnet50", 224, ["onnx", "torchscript"])


if __name__ == "__main__":
    main()
