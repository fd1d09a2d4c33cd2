"""The engine with no service: `hkd_core.distill`."""

import logging
import shutil
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from torch import nn

from hkd.defaults import READY_MODULE, resolve
from hkd.errors import InvalidInput
from hkd.limits import CACHE_BYTES
from hkd.resources import Measurement, Phase, Progress, Result, WeightsInfo
from hkd.spec import height_width, parse_spec
from hkd_core.faults import is_disk_full
from hkd_core.ingest import ingest
from hkd_core.job import run_job
from hkd_core.models.sources import Source
from hkd_core.weights.file import read_info

KEPT = "kept.pt"

logger = logging.getLogger("hkd")


def distill(
    data: str | Path,
    teacher: Source | dict[str, Any] | None = None,
    student: Source | dict[str, Any] | None = None,
    *,
    out: str | Path,
    cache: str | Path | None = None,
    on_metric: Callable[[Measurement], None] | None = None,
    **fields: Any,
) -> Result:
    """Distils with no service, and writes the verified artifacts to `out`.

    `data` is a folder or an archive. A model is a timm name, the `Path` of a weights file that
    hkd wrote, a module (which is copied, not changed), or the spec's long form with one of those
    as its `name`. `fields` are the rest of a job spec: `method`, `training`, `export`, `baseline`.
    With `cache`, that folder keeps adapted teachers, and up to 20 GB of their outputs, for later
    calls.
    """
    sources: dict[str, Source] = {}
    infos: dict[str, WeightsInfo] = {}
    for role, given in (("teacher", teacher), ("student", student)):
        if given is None:
            continue
        section = dict(given) if isinstance(given, dict) else {"name": given}
        source = section.get("name")
        if isinstance(source, Path | nn.Module):
            name = section["name"] = f"your {role}"
            sources[name] = source
            infos[name] = describe(source)
        fields[role] = section
    spec = resolve(parse_spec({"dataset": "local", **fields}), None, infos)
    if spec.training.devices > 1 and any(isinstance(s, nn.Module) for s in sources.values()):
        raise InvalidInput(
            "module_on_several_devices",
            "training.devices: each device has a process of its own, which a ready module cannot "
            "be handed to. Give a timm name or a weights file, or use one device.",
        )

    with TemporaryDirectory(prefix="hkd-") as temporary:
        folders = [Path(temporary, name) for name in ("dataset", "scratch", "artifacts", "cache")]
        dataset, scratch, artifacts, own_cache = folders
        read_again = cache or spec.training.views
        host = LocalHost(
            scratch, Path(cache or own_cache), on_metric, CACHE_BYTES * bool(read_again)
        )
        for folder in (*folders, host.cache, Path(out)):
            folder.mkdir(parents=True, exist_ok=True)
        summary = ingest(Path(data), dataset)
        for warning in summary.warnings:
            logger.warning("%s", warning)
        result = run_job(resolve(spec, summary, infos), dataset, sources, artifacts, host)
        for file in artifacts.iterdir():
            shutil.copyfile(file, Path(out, file.name))
    return result


def describe(module: Path | nn.Module) -> WeightsInfo:
    """A module keeps the input size that it was built for, if it has to."""
    if isinstance(module, Path):
        return read_info(module)
    config = getattr(module, "pretrained_cfg", {})
    size = None
    if config.get("fixed_input_size"):
        sizes = (layer.img_size for layer in module.modules() if getattr(layer, "img_size", None))
        size = height_width(next(sizes, config["input_size"][1:]))  # type: ignore[arg-type]
    return WeightsInfo(architecture=READY_MODULE, classes=[], image_size=size)


@dataclass
class LocalHost:
    """Reports to the `hkd` logger. Its checkpoint serves only to go on after memory runs out."""

    scratch: Path
    cache: Path
    on_metric: Callable[[Measurement], None] | None = None
    cache_bytes: int = CACHE_BYTES
    plan: dict[str, Any] | None = None
    _reported: set[str] = field(default_factory=set)

    def progress(self, phase: Phase, progress: Progress) -> None:
        logger.debug("%s: %s", phase, progress)

    def measure(self, measurement: Measurement) -> None:
        if measurement.identity in self._reported:
            return
        self._reported.add(measurement.identity)
        if measurement.kind == "epoch":
            values = ", ".join(f"{name} {x:.4g}" for name, x in measurement.values.items())
            logger.info("%s epoch %d: %s", measurement.phase, measurement.epoch, values)
        if self.on_metric:
            self.on_metric(measurement)

    def log(self, message: str) -> None:
        logger.info("%s", message)

    def should_stop(self) -> bool:
        return False

    def load_plan(self) -> dict[str, Any] | None:
        return self.plan

    def save_plan(self, plan: dict[str, Any]) -> None:
        self.plan = plan

    def load_checkpoint(self) -> Path | None:
        return self.scratch / KEPT if (self.scratch / KEPT).exists() else None

    def discard_checkpoint(self) -> None:
        (self.scratch / KEPT).unlink()

    def save_checkpoint(self, file: Path) -> None:
        file.replace(self.scratch / KEPT)

    def load_shared(self, key: str) -> Path | None:
        return self.cache / key if (self.cache / key).exists() else None

    def save_shared(self, key: str, file: Path) -> None:
        try:
            with TemporaryDirectory(dir=self.cache) as folder:
                Path(shutil.copy(file, folder)).replace(self.cache / key)
        except OSError as error:
            if not is_disk_full(error):
                raise
            self.log("The cache's disk is full, so later calls will not find this teacher there.")

    def load_pretrained(self, name: str) -> Path | None:
        return None
