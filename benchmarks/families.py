"""Tries the smallest model of each timm family as student, as teacher and in export.

    python benchmarks/families.py results.jsonl --table docs/families.md

Weights are random, so nothing is downloaded. Each result is saved as it comes, and a second run
goes on where the first stopped.
"""

import argparse
import json
import time
from itertools import groupby
from pathlib import Path
from tempfile import TemporaryDirectory

import timm
import torch

from hkd import catalogue
from hkd.errors import HkdError
from hkd.method_specs import PatSpec, SfkdSpec
from hkd.preprocess import Preprocess
from hkd_core.classification import Classification
from hkd_core.data.batches import Batch
from hkd_core.device import Device
from hkd_core.export.formats import FORMATS
from hkd_core.export.verified import export
from hkd_core.methods import create_method
from hkd_core.methods.base import Pair
from hkd_core.models.network import Network
from hkd_core.models.sources import Built, build_student
from hkd_core.training.descent import Descent
from hkd_core.training.lesson import Lesson

CLASSES = ["a", "b", "c"]
PARTNER = "test_resnet"
# Small sizes keep the sweep short; a model that takes none of them runs at its own.
SIDES = (64, 96, 126, 128, 224)
CHECKS = {"student": "Student", "teacher": "Teacher", "onnx": "ONNX", "torchscript": "TorchScript"}


def smallest_models() -> list[catalogue.Architecture]:
    real = [entry for entry in catalogue.search("") if not entry.name.startswith("test_")]
    real.sort(key=lambda entry: (entry.family, entry.parameters))
    return [next(entries) for _, entries in groupby(real, key=lambda entry: entry.family)]


def build_small(name: str) -> Built:
    entry = catalogue.lookup(name, "model")
    for side in (side for side in SIDES if side % entry.patch == 0 and side >= entry.min_side):
        try:
            return build_student(name, CLASSES, (side, side), pretrained=False)
        except HkdError:
            continue
    return build_student(name, CLASSES, (entry.image_size,) * 2, pretrained=False)


def take_steps(teacher: Network, student: Network) -> None:
    """Two steps of each method, since PAT's feedback only joins in the second."""
    task = Classification(CLASSES, "top1", 0.1)
    pixels = [torch.randint(256, (2, *n.image_size, 3)).byte() for n in (student, teacher)]
    batch = Batch(pixels, torch.eye(len(CLASSES))[:2])
    for spec in (PatSpec(), SfkdSpec()):
        method = create_method(spec, Pair(teacher, student, len(CLASSES)))
        lesson = Lesson(student, task, method, Device.best())
        lesson.prepare()
        optimizer = lesson.optimizer(Descent(1e-4, 0))
        for _ in range(2):
            terms = lesson.step(batch, optimizer, 1)
            if not torch.stack(list(terms.values())).isfinite().all():
                raise ArithmeticError(f"{spec.name} gives a loss that is not finite")


def check(model: Built, what: str) -> None:
    """Raises if the model fails in a role, or in a format."""
    if what in FORMATS:
        preprocess = Preprocess.of(CLASSES, model.network.image_size, "crop")
        images = torch.rand(5, 3, *model.network.image_size)
        with TemporaryDirectory() as folder:
            export(model, preprocess, [what], images, Path(folder))
        return
    partner = build_small(PARTNER).network
    take_steps(*((partner, model.network) if what == "student" else (model.network, partner)))


def survey(entry: catalogue.Architecture, checks: list[str]) -> dict:
    torch.manual_seed(0)
    started = time.perf_counter()
    row: dict = {"family": entry.family, "model": entry.name, "side": None, "failures": {}}
    try:
        model = build_small(entry.name)
    except HkdError as error:
        return row | {"failures": dict.fromkeys(checks, str(error))}
    for what in checks:
        try:
            check(model, what)
        except Exception as error:
            row["failures"][what] = str(error).splitlines()[0]
    seconds = round(time.perf_counter() - started, 1)
    return row | {"side": model.network.image_size[0], "seconds": seconds}


def table(rows: list[dict]) -> str:
    whole = sum(not row["failures"] for row in rows)
    lines = [
        "# Supported families",
        "",
        f"{whole} of the {len(rows)} families in timm {timm.__version__} work with both PAT and "
        "SFKD, as student and as teacher, and export to ONNX and TorchScript.",
        "",
        "`python benchmarks/families.py results.jsonl --table docs/families.md` writes this page.",
        f"It trains each family's smallest model for two steps with and from `{PARTNER}`, with",
        "random weights, and compares each exported file with the model at batch sizes 1 and 5.",
        "A job that asks for something marked `no` is refused before it trains.",
        "",
        f"| Family | Model | Pixels | {' | '.join(CHECKS.values())} |",
        "|---" * (3 + len(CHECKS)) + "|",
    ]
    for row in rows:
        marks = ["no" if what in row["failures"] else "yes" for what in CHECKS]
        cells = [row["family"], f"`{row['model']}`", str(row["side"] or ""), *marks]
        lines.append(f"| {' | '.join(cells)} |")
    reasons = dict.fromkeys(
        f"- `{row['model']}`: {why}" for row in rows for why in row["failures"].values()
    )
    return "\n".join([*lines, *(["", "## What fails", "", *reasons] if reasons else []), ""])


def main() -> None:
    every = [*CHECKS, "safetensors"]
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("results", type=Path)
    parser.add_argument("--table", type=Path, help="where to write the Markdown page")
    parser.add_argument("--checks", nargs="+", choices=every, default=every)
    args = parser.parse_args()
    args.results.touch()
    rows = {row["model"]: row for row in map(json.loads, args.results.read_text().splitlines())}
    for entry in smallest_models():
        if entry.name not in rows:
            rows[entry.name] = survey(entry, args.checks)
            with args.results.open("a") as file:
                print(json.dumps(rows[entry.name]), file=file)
            print(rows[entry.name], flush=True)
    if args.table:
        args.table.write_text(table([rows[entry.name] for entry in smallest_models()]))


if __name__ == "__main__":
    main()
