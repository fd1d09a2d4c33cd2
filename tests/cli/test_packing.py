import io
import os
import random
import shutil
import tarfile
import tracemalloc

import pytest

from hkd.errors import InvalidInput
from hkd.packing import CHUNK, PackedFolder


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def unpack(packed):
    stream = b"".join(packed)
    assert len(stream) == packed.size
    with tarfile.open(fileobj=io.BytesIO(stream)) as tar:
        assert all(member.isfile() for member in tar)
        return {member.name: tar.extractfile(member).read() for member in tar}


@pytest.mark.parametrize("seed", range(5))
def test_every_file_arrives_and_a_copy_packs_to_the_same_bytes(tmp_path, seed):
    rng = random.Random(seed)
    folders = ["a", "Äpfel", "猫", "b c", "long" * 40]
    files = {
        "/".join([*rng.choices(folders, k=rng.randrange(4)), f"{index}.png"]): rng.randbytes(
            rng.choice([0, 1, 511, 512, 513, CHUNK + 1])
        )
        for index in range(12)
    }
    first = PackedFolder(write(tmp_path / "first", files))
    copy = write(tmp_path / "copy", dict(reversed(files.items())) | {".DS_Store": b"x"})
    for name in files:
        os.utime(copy / name, (1, 1))
        (copy / name).chmod(0o600)
    assert unpack(first) == files
    assert b"".join(PackedFolder(copy)) == b"".join(first)


def test_the_size_holds_around_the_longest_name_of_a_plain_header(tmp_path):
    files = {"n" * length: b"x" for length in (99, 100, 101)}
    assert unpack(PackedFolder(write(tmp_path, files))) == files


def test_links_are_sent_as_what_they_lead_to(tmp_path):
    write(tmp_path, {"pool/1.png": b"one", "data/cat/2.png": b"two"})
    (tmp_path / "data/dog").symlink_to(tmp_path / "pool")
    (tmp_path / "data/cat/1.png").symlink_to("../../pool/1.png")
    sent = unpack(PackedFolder(tmp_path / "data"))
    assert sent == {"cat/1.png": b"one", "cat/2.png": b"two", "dog/1.png": b"one"}


def test_hidden_files_stay_behind_and_are_named(tmp_path):
    packed = PackedFolder(write(tmp_path, {"a/1.png": b"1", ".env": b"s", "a/.git/x": b"s"}))
    assert list(unpack(packed)) == ["a/1.png"]
    assert packed.hidden == {".env", "a/.git"}


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda path: path.symlink_to("gone"), "broken link"),
        (lambda path: path.symlink_to(".."), "contains it"),
        (lambda path: path.symlink_to("../.."), "contains it"),
        (os.mkfifo, "neither a file nor a folder"),
    ],
)
def test_what_cannot_be_sent_is_refused_by_name_at_once(tmp_path, make, cause):
    make(write(tmp_path / "data", {"a/1.png": b"1"}) / "a/odd")
    with pytest.raises(InvalidInput, match=f"a/odd.*{cause}"):
        PackedFolder(tmp_path / "data")


def test_an_empty_folder_is_refused(tmp_path):
    with pytest.raises(InvalidInput, match="no files"):
        PackedFolder(tmp_path)


@pytest.mark.parametrize(
    "change", [lambda a: shutil.rmtree(a), lambda a: (a / "2.png").write_bytes(b"2")]
)
def test_a_folder_that_changes_on_the_way_never_completes(tmp_path, change):
    packed = PackedFolder(write(tmp_path, {"a/1.png": b"1"}))
    change(tmp_path / "a")
    with pytest.raises(InvalidInput, match="changed"):
        list(packed)


def test_memory_does_not_grow_with_the_files(tmp_path):
    with (tmp_path / "big.tif").open("wb") as file:
        file.truncate(100 * CHUNK)
    tracemalloc.start()
    sent = sum(map(len, PackedFolder(tmp_path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert sent > 100 * CHUNK
    assert peak < 8 * CHUNK
