"""Whether a saving costs accuracy: the same job with and without it, short and long.

    python benchmarks/savings.py photos.zip --teacher T --student S --size 64 --epochs 3 12 \\
        --exact '{"method": {"name": "pat", "prompt_every": 1}}' --saving '{"method": "pat"}'

Defaults are chosen by this, so it leaves out any test split: it trains on a sample of the other
images, and scores on as many of the rest.
"""

import argparse
import json
import zipfile
from itertools import product
from pathlib import Path, PurePosixPath
from random import Random
from tempfile import TemporaryDirectory

from service_setup import row, table

import hkd_core


def write_sample(archive: Path, folder: Path, count: int) -> Path:
    """Of as many classes as can each have fifty training images."""
    with zipfile.ZipFile(archive) as files:
        paths = [PurePosixPath(name) for name in sorted(files.namelist())]
        paths = [p for p in paths if p.suffix in (".jpg", ".png") and "test" not in p.parts]
        classes = sorted({path.parent.name for path in paths})
        classes = Random(0).sample(classes, min(len(classes), count // 50))
        paths = [path for path in paths if path.parent.name in classes]
        Random(0).shuffle(paths)
        for number, path in enumerate(paths[: 2 * count]):
            file = folder / ("val" if number % 2 else "train") / path.parent.name / path.name
            file.parent.mkdir(parents=True, exist_ok=True)
            file.write_bytes(files.read(str(path)))
    return folder


def last_top1(args: argparse.Namespace, folder: Path, training: dict, fields: dict) -> float:
    """Of the last epoch: the one that a job keeps is chosen on the same images."""
    measurements = []
    hkd_core.distill(
        folder / "data",
        {"name": args.teacher, "epochs": args.teacher_epochs},
        {"name": args.student, "pretrained": not args.scratch},
        out=folder / "out",
        cache=folder / "cache",
        on_metric=measurements.append,
        export={"formats": []},
        **fields | {"training": training | fields.get("training", {})},
    )
    return measurements[-1].values["val_top1"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("archives", type=Path, nargs="+")
    parser.add_argument("--teacher", required=True)
    parser.add_argument("--student", required=True)
    parser.add_argument("--size", type=int, required=True)
    parser.add_argument("--epochs", type=int, nargs="+", required=True)
    parser.add_argument("--exact", type=json.loads, required=True, help="fields of the spec")
    parser.add_argument("--saving", type=json.loads, required=True)
    parser.add_argument("--images", type=int, default=500, help="to train on")
    parser.add_argument("--teacher-epochs", type=int, default=4)
    parser.add_argument("--scratch", action="store_true", help="random student weights")
    parser.add_argument("--seeds", type=int, nargs="+", default=[1, 2])
    args = parser.parse_args()
    table("Data", "Epochs", "Seed", "Exact", "With the saving")
    for archive in args.archives:
        with TemporaryDirectory() as folder:
            write_sample(archive, Path(folder, "data"), args.images)
            for epochs, seed in product(args.epochs, args.seeds):
                training = {"epochs": epochs, "image_size": args.size, "seed": seed}
                scores = [
                    last_top1(args, Path(folder), training, fields)
                    for fields in (args.exact, args.saving)
                ]
                row(archive.stem, epochs, seed, *(f"{score:.3f}" for score in scores))


if __name__ == "__main__":
    main()
