"""`hkd predict` and `hkd bench`."""

import csv
import json
import os
from pathlib import Path

import onnx
import pytest
from PIL import ExifTags, Image

from hkd import latency
from tests.support.students import colour_student, photo

HOSTILE = ["=cmd|' /C calc'!A0", 'grün, "x";=1\n', "[bold]\x1b[2J"]


@pytest.fixture(autouse=True)
def _beside_a_student(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save("student/student.onnx", colour_student())
    save("red.png", photo("red"))


def save(name, data):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(data)


def labels(out):
    return {
        it["file"]: it["predictions"][0]["label"] for it in json.loads(out) if "error" not in it
    }


def test_a_folder_is_searched_and_one_bad_file_costs_only_its_own_answer(hkd):
    latin = os.fsdecode(b"in/caf\xe9.png")
    save("in/deep/GREEN.JPG", photo("lime", format="JPEG"))
    save("in/no suffix", photo("blue", format="WEBP"))
    save(latin, photo("blue"))
    for name in ("in/torn.png", "in/._GREEN.JPG", "in/phone.heic"):
        save(name, b"nothing")
    status, out, err = hkd("predict", "student", "in", "red.png", "--json")
    best = {latin: "blue", "in/deep/GREEN.JPG": "green", "in/no suffix": "blue", "red.png": "red"}
    assert labels(out) == best
    assert "left out: in/phone.heic\n" in err
    assert "in/torn.png: not a picture" in err
    assert (status, err.splitlines()[-1]) == (1, "Error: 1 of 5 images could not be read.")


def test_a_picture_has_one_answer_however_it_was_saved(hkd):
    # Oblong, and striped, so that a turn or a wrong crop would change the means.
    picture = Image.new("RGB", (64, 32), (200, 40, 90))
    picture.paste((10, 220, 30), (0, 0, 24, 32))
    turned = Image.Exif()
    turned[ExifTags.Base.Orientation] = 6
    Path("in").mkdir()
    picture.save("in/plain.png")
    picture.rotate(90, expand=True).save("in/turned.png", exif=turned)
    picture.quantize().save("in/palette.gif")
    picture.convert("RGBA").save("in/alpha.webp", lossless=True)
    picture.convert("CMYK").save("in/print.tif")
    first, *others = (
        it["predictions"] for it in json.loads(hkd("predict", "student", "in", "--json")[1])
    )
    assert others == [first] * 4


def test_names_stay_text_in_a_terminal_and_in_a_spreadsheet(hkd):
    save("student/student.onnx", colour_student(HOSTILE))
    save("@sum.png", photo((255, 128, 0)))
    _, out, _ = hkd("predict", "student", "@sum.png")
    assert (out.count("\n"), "\x1b" in out, r"[bold]\x1b[2J 0.000" in out) == (2, False, True)
    assert hkd("predict", "student", "@sum.png", "--top=2", "--csv=new/out.csv")[:2] == (0, "")
    assert Path("new/out.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    with Path("new/out.csv").open(encoding="utf-8-sig", newline="") as file:
        rows = list(csv.DictReader(file, quoting=csv.QUOTE_NONNUMERIC))
    cells = [(row["file"], row["rank"], row["label"]) for row in rows]
    assert cells == [("'@sum.png", 1, f"'{HOSTILE[0]}"), ("'@sum.png", 2, HOSTILE[1])]
    assert rows[0]["score"] > 0.99


def test_an_interrupted_prediction_leaves_no_table_and_spoils_none(hkd, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("hkd.predictor.Predictor.predict", interrupt)
    save("old.csv", b"earlier")
    for table in ("new/out.csv", "old.csv"):
        assert hkd("predict", "student", "red.png", "--csv", table)[0] == 130
    assert (Path("new").exists(), Path("old.csv").read_bytes()) == (False, b"earlier")


def test_the_file_is_chosen_by_format_or_by_name_and_needs_no_other(hkd):
    save("student/student.int8.onnx", colour_student(["rot", "grün", "blau"]))
    save("renamed.onnx", colour_student(["rouge", "vert", "bleu"]))
    for arguments, label in [
        (["student"], "red"),
        (["student", "--format=int8"], "rot"),
        (["renamed.onnx"], "rouge"),
    ]:
        assert labels(hkd("predict", *arguments, "red.png", "--json")[1]) == {"red.png": label}


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("predict", "job_1", "red.png"), "hkd jobs download"),
        (("predict", ".", "red.png"), "has no student.onnx or student.int8.onnx"),
        (("predict", "student", "red.png", "--format=int8"), "has no student.int8.onnx"),
        (("predict", "student", "rde.png"), "no file or folder rde.png"),
        (("predict", "student", "red.png", "--csv=student"), "--csv: student is a folder"),
        (("predict", "student", "red.png", "--csv=red.png/a.csv"), "--csv: cannot write in"),
        (("predict", "red.png", "student"), "red.png: it is damaged"),
        (("bench", "foreign.onnx"), "not an ONNX file that hkd exported"),
        (("bench", "student", "--seconds=0", "--image=foreign.onnx"), "not a picture"),
    ],
)
def test_a_mistake_gets_one_line(hkd, arguments, cause):
    foreign = onnx.load_from_string(colour_student())
    foreign.ClearField("metadata_props")
    onnx.save(foreign, "foreign.onnx")
    status, out, err = hkd(*arguments)
    assert (status, out, err.count("\n")) == (1, "", 1)
    assert cause in err


def test_bench_times_each_file_with_the_threads_that_it_names(hkd, monkeypatch):
    save("student/student.int8.onnx", colour_student())
    opened, open_onnx = set(), latency.open_onnx

    def noted(file, threads):
        opened.add((file.name, threads))
        return open_onnx(file, threads)

    monkeypatch.setattr(latency, "open_onnx", noted)
    arguments = ("bench", "student", "--seconds=0", "--threads=3", "--image=red.png")
    report = json.loads(hkd(*arguments, "--json")[1])
    assert opened == {(file["name"], 3) for file in report["files"]}
    assert [file["bytes"] for file in report["files"]] == [len(colour_student())] * 2
    assert min(report["preprocess_ms"], *(file["latency_ms"] for file in report["files"])) > 0
    assert f"16x16 px on {latency.cpu_name()}, 3 threads" in hkd(*arguments)[1]
