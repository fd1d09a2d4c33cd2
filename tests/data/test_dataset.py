import hashlib
import json
import pickle
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest
from PIL import Image

from hkd.errors import HkdError
from hkd_core.data.dataset import Dataset
from hkd_core.ingest import ingest, shards
from tests.support.images import write_folder, zip_of
from tests.support.ingested import encoded, picture, pictures, tar_of

FILES = pictures("cat", "dog")


def test_images_come_back_byte_for_byte_from_many_shards(read, monkeypatch):
    monkeypatch.setattr(shards, "SHARD_BYTES", 30_000)
    monkeypatch.setattr(shards, "_BATCH_IMAGES", 2)
    # Large ones are decoded in threads, and small ones are not.
    files = {
        f"{n % 2}/{n}.png": picture(n, size=(4, 4) if n % 7 > 3 else (80, 80)) for n in range(28)
    }
    progress = []
    data = read(files, progress=progress.append)
    assert progress == list(range(2, 29, 2))
    assert len(list(data.dataset.folder.glob("shard-*"))) > 3
    split = pickle.loads(pickle.dumps(data.dataset.split("train")))
    with ThreadPoolExecutor(4) as pool:
        stored = list(pool.map(split.read, range(len(split))))
    assert stored == [files[name] for name in data.dataset.names("train")]
    assert len(data.dataset.split("test")) == 0


def test_the_manifest_hashes_every_file_and_two_runs_agree(read):
    def hashes(folder):
        return {f.name: hashlib.sha256(f.read_bytes()).hexdigest() for f in folder.iterdir()}

    folder = read(FILES).dataset.folder
    found = hashes(folder)
    assert found == hashes(read(FILES).dataset.folder)
    del found["manifest.json"]
    files = json.loads((folder / "manifest.json").read_text())["files"]
    assert {name: file["sha256"] for name, file in files.items()} == found


def test_the_digest_follows_images_labels_and_splits(read):
    base = pictures("train/a", "train/b", "val/a", "val/b")

    def moved(old, new):
        return {name.replace(old, new): data for name, data in base.items()}

    changes = [
        base,
        base | {"val/a/0.png": picture(0)},
        moved("train/a/5.png", "train/b/!.png"),
        moved("val/b", "test/b"),
        moved("/b/", "/c/"),
    ]
    assert len({read(files).summary.digest for files in changes}) == len(changes)


def test_sizes_are_those_of_the_upright_picture(read):
    exif = Image.Exif()
    exif[0x0112] = 6
    files = {
        f"{n % 2}/{n}.jpg": encoded(Image.new("L", (30, 10), 40 * n), "JPEG", exif=exif)
        for n in range(4)
    }
    data = read(files | {"0/square.png": picture(0)})
    assert data.dataset.split("train").sizes[-1].tolist() == [30, 10]
    assert (data.summary.median_size, data.summary.median_elongation) == ((30, 10), 3)


def test_a_damaged_or_newer_dataset_is_refused(read):
    folder = read(FILES).dataset.folder
    (folder / "shard-00000.bin").write_bytes(b"short")
    with pytest.raises(HkdError, match=r"shard-00000\.bin is missing or incomplete"):
        Dataset(folder)
    (folder / "manifest.json").write_text('{"version": 2}')
    with pytest.raises(HkdError, match="format 2"):
        Dataset(folder)


def test_a_folder_is_not_stored_inside_itself(tmp_path):
    with pytest.raises(HkdError, match="Move one of them"):
        ingest(write_folder(tmp_path, per_class=2), tmp_path / "out")


@pytest.mark.parametrize("pack", [zip_of, tar_of])
def test_python_keeps_nothing_for_each_file(tmp_path, pack):
    def peak(count):
        source = tmp_path / f"{count}.archive"
        source.write_bytes(pack(FILES | {f"cat/{n}.mov": b"" for n in range(count)}))
        tracemalloc.start()
        try:
            ingest(source, tmp_path / str(count))
            return tracemalloc.get_traced_memory()[1]
        finally:
            tracemalloc.stop()

    few = peak(200)
    # A ZipInfo or a TarInfo takes over 300 bytes.
    assert peak(2000) - few < 1800 * 100


def test_ingestion_needs_no_torch():
    modules = "hkd_core.ingest.sources, hkd_core.ingest.parquet, hkd_core.data.dataset"
    check = f"import sys, {modules}; sys.exit('torch' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0
