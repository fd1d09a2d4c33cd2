"""Datasets given as {path: bytes}, and what ingestion makes of them."""

import json
import random
import tarfile
from io import BytesIO
from pathlib import Path
from tempfile import mkdtemp

import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image

from hkd.shards import SPLITS
from hkd_core.data.dataset import Dataset
from hkd_core.ingest import ingest
from tests.support.images import zip_of


def picture(seed, format="PNG", size=(4, 4)):
    """Noise that differs with `seed`."""
    pixels = random.Random(seed).randbytes(3 * size[0] * size[1])
    return encoded(Image.frombytes("RGB", size, pixels), format)


def encoded(image, format, **options):
    buffer = BytesIO()
    image.save(buffer, format, **options)
    return buffer.getvalue()


def pictures(*folders, each=6):
    """`each` distinct pictures in every folder, named 0.png and on."""
    paths = (f"{folder}/{n}.png".lstrip("/") for folder in folders for n in range(each))
    return {path: picture(path) for path in paths}


def tar_of(files, mode="w"):
    buffer = BytesIO()
    with tarfile.open(fileobj=buffer, mode=mode) as archive:
        for name, data in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, BytesIO(data))
    return buffer.getvalue()


class Ingested:
    """`source` is a path, an archive's bytes, or {path: bytes or text} to be zipped."""

    def __init__(self, tmp_path, source, **options):
        folder = Path(mkdtemp(dir=tmp_path))
        if isinstance(source, dict):
            source = zip_of(source)
        if isinstance(source, bytes):
            (folder / "upload").write_bytes(source)
            source = folder / "upload"
        self.summary = ingest(source, folder / "out", **options)
        self.dataset = Dataset(folder / "out")
        self.classes = self.summary.classes
        self.warnings = "\n".join(self.summary.warnings)
        self.counts = tuple(self.summary.splits[split] for split in SPLITS)
        self.split_of, self.label_of = {}, {}
        for split in SPLITS:
            labels = self.dataset.split(split).labels
            for name, label in zip(self.dataset.names(split), labels, strict=True):
                self.split_of[name] = split
                self.label_of[name] = None if label < 0 else self.classes[label]


def parquet_of(columns, metadata=None):
    buffer = BytesIO()
    pq.write_table(pa.table(columns, metadata=metadata), buffer)
    return buffer.getvalue()


def hub_parquet(labels, seed=""):
    """As the `datasets` library writes an Image and a ClassLabel column."""
    features = {
        "image": {"_type": "Image"},
        "label": {"names": ["zebra", "ant"], "_type": "ClassLabel"},
    }
    images = [{"bytes": picture(f"{seed}{n}"), "path": f"{n}.png"} for n in range(len(labels))]
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    return parquet_of({"image": images, "label": labels}, metadata)
