"""`hkd predict` and `hkd bench`: a downloaded student on this machine, with no torch or service."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.filesize import decimal

from hkd.cli.destinations import check_file
from hkd.cli.extras import require
from hkd.cli.options import CsvOption, JsonOption
from hkd.cli.progress import Stages
from hkd.cli.terminal import note, print_json, print_table, warn
from hkd.errors import HkdError, InvalidInput, listing
from hkd.packing import PackedFolder
from hkd.predictions import ONNX_FILES, THREADS, TOP, OnnxFormat
from hkd.spreadsheet import csv_text
from hkd.wording import printable

if TYPE_CHECKING:
    from hkd.predictor import Predictor

Student = Annotated[
    Path, typer.Argument(metavar="DIR", help="A job's downloaded files, or one ONNX file of them.")
]
Threads = Annotated[int, typer.Option(min=1, max=256, help="For the model.")]
Outcome = dict[str, Any]
"""`file`, and `predictions` or `error`."""

_IMAGES_WITHOUT_PROGRESS = 50


def predict(
    student: Student,
    images: Annotated[
        list[Path], typer.Argument(metavar="IMAGES...", help="Image files, or folders of them.")
    ],
    top: Annotated[int, typer.Option(min=1, help="How many classes for each image.")] = TOP,
    format: Annotated[OnnxFormat | None, typer.Option(help="Left out: onnx, else int8.")] = None,
    threads: Threads = THREADS,
    csv: CsvOption = None,
    as_json: JsonOption = False,
) -> None:
    """Classify images with a downloaded student. Needs no service."""
    require("predict")
    from hkd.predictor import Predictor

    predictor, files = Predictor(_onnx_files(student, format)[0], threads), _image_files(images)
    if csv:
        check_file(csv, "--csv")
    outcomes = list(_classify(predictor, files, top))
    if csv:
        csv.parent.mkdir(parents=True, exist_ok=True)
        # Without the byte order mark, Excel would misread any name that is not ASCII.
        csv.write_bytes(csv_text(_csv_rows(outcomes)).encode("utf-8-sig", "backslashreplace"))
    if as_json:
        print_json(outcomes)
    elif csv:
        note(f"Saved {csv.absolute()}")
    else:
        rows = (_row(outcome) for outcome in outcomes if "predictions" in outcome)
        print_table(["file", "label", "score", *["then"] * (top > 1)], rows)
    if failed := sum("error" in outcome for outcome in outcomes):
        raise InvalidInput("broken_image", f"{failed} of {len(files)} images could not be read.")


def bench(
    student: Student,
    threads: Threads = THREADS,
    seconds: Annotated[float, typer.Option(min=0, max=600, help="For each timing.")] = 2,
    image: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Also time its decoding and resizing.")
    ] = None,
    as_json: JsonOption = False,
) -> None:
    """Time a downloaded student's ONNX files on this machine, one image at a time."""
    require("predict")
    from hkd.latency import hardware, median_ms, onnx_latency_ms
    from hkd.predictor import Predictor

    timed: list[dict[str, Any]] = []
    for file in _onnx_files(student):
        predictor = Predictor(file, threads)  # which refuses a file that is no student
        latency = onnx_latency_ms(file, threads, seconds)
        timed.append({"name": file.name, "bytes": file.stat().st_size, "latency_ms": latency})
    preparing = None
    if image:
        data = image.read_bytes()
        preparing = median_ms(lambda: predictor.pixels(data), seconds)
    height, width = size = predictor.preprocess.image_size
    if as_json:
        facts = {"hardware": hardware(threads), "image_size": size, "preprocess_ms": preparing}
        print_json({"files": timed, **facts})
        return
    rows = [[it["name"], decimal(it["bytes"]), f"{it['latency_ms']:.2f}"] for it in timed]
    if image:
        rows.append([f"preparing {image.name}", decimal(len(data)), f"{preparing:.2f}"])
    print(printable(f"One image of {height}x{width} px on {hardware(threads)}"))
    print_table(["file", "size", "median ms"], rows)


def _onnx_files(student: Path, format: OnnxFormat | None = None) -> list[Path]:
    student = student.expanduser()
    if student.is_file():
        if format:
            raise InvalidInput("invalid_option", "--format: leave it out, or name a folder.")
        return [student]
    if not student.is_dir():
        raise InvalidInput(
            "no_such_file",
            f"DIR: there is no folder {student}. `hkd jobs download JOB --out DIR` makes one.",
        )
    names = [ONNX_FILES[format]] if format else list(ONNX_FILES.values())
    if found := [student / name for name in names if (student / name).is_file()]:
        return found
    raise InvalidInput(
        "no_such_file",
        f"DIR: {student} has no {' or '.join(names)}. Export the student to {format or 'onnx'}, "
        "and download it again.",
    )


def _image_files(paths: list[Path]) -> list[Path]:
    """A folder's images are those that an upload of it would hold."""
    images: list[Path] = []
    others: list[Path] = []
    for path in map(Path.expanduser, paths):
        if path.is_dir():
            for name, *_ in PackedFolder(path).files():
                (images if _is_image(Path(name)) else others).append(Path(name))
        elif path.exists():
            images.append(path)
        else:
            raise InvalidInput("no_such_file", f"IMAGES: there is no file or folder {path}.")
    if others:
        warn(f"In no supported image format, and so left out: {listing(list(map(str, others)), 5)}")
    if not images:
        raise InvalidInput("no_images", "IMAGES: there is no image among these files.")
    return images


def _is_image(file: Path) -> bool:
    from hkd.images import IMAGE_MAGIC, IMAGE_SUFFIX

    if IMAGE_SUFFIX.search(file.name):
        return True
    with file.open("rb") as content:
        return bool(IMAGE_MAGIC.match(content.read(256)))


def _classify(predictor: "Predictor", files: list[Path], top: int) -> Iterator[Outcome]:
    """Two at a time, so that one is decoded while the model runs on the other."""
    with ThreadPoolExecutor(2) as pool, Stages() as stages:
        try:
            for done, outcome in enumerate(pool.map(partial(_outcome, predictor, top), files), 1):
                if len(files) > _IMAGES_WITHOUT_PROGRESS:
                    detail = f"{done:,} of {len(files):,} images"
                    stages.show("predicting", done, len(files), detail)
                if "error" in outcome:
                    warn(f"{outcome['file']}: {outcome['error']}")
                yield outcome
        finally:
            # Or Ctrl-C would wait for all the rest.
            pool.shutdown(cancel_futures=True)


def _outcome(predictor: "Predictor", top: int, file: Path) -> Outcome:
    """One bad file does not cost the others their answers."""
    try:
        # A film that a shell's * has matched is refused without being read.
        is_other = file.is_file() and not _is_image(file)
        predictions = predictor.predict(b"" if is_other else file, top)
    except OSError as error:
        return {"file": str(file), "error": error.strerror}
    except HkdError as error:
        return {"file": str(file), "error": error.message.removeprefix("image: ")}
    return {"file": str(file), "predictions": [it.model_dump() for it in predictions]}


def _row(outcome: Outcome) -> list[str]:
    best, *rest = outcome["predictions"]
    then = ", ".join(f"{it['label']} {it['score']:.3f}" for it in rest)
    return [outcome["file"], best["label"], f"{best['score']:.3f}", then]


def _csv_rows(outcomes: list[Outcome]) -> Iterator[list[str | float | None]]:
    yield ["file", "rank", "label", "score", "error"]
    for outcome in outcomes:
        if "error" in outcome:
            yield [outcome["file"], None, None, None, outcome["error"]]
        for rank, it in enumerate(outcome.get("predictions", []), 1):
            yield [outcome["file"], rank, it["label"], it["score"], None]
