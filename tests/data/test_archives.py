import os
import shutil
import stat
import tarfile
import zipfile
import zlib
from io import BytesIO

import pyarrow
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from hkd.archives import container
from hkd.errors import HkdError, InvalidInput
from hkd.limits import Limits
from tests.support.images import write_folder, zip_of
from tests.support.ingested import picture, pictures, tar_of

FILES = pictures("cat", "café")
PACKERS = {
    "stored": lambda files: zip_of(files, zipfile.ZIP_STORED),
    "reversed": lambda files: zip_of(dict(reversed(files.items()))),
    "wrapped": lambda files: zip_of({f"./my photos/{n}": data for n, data in files.items()}),
    "backslashes": lambda files: zip_of({n.replace("/", "\\"): data for n, data in files.items()}),
    "tar": tar_of,
    "gzip": lambda files: tar_of(files, "w:gz"),
    "bzip2": lambda files: tar_of(files, "w:bz2"),
    "xz": lambda files: tar_of(files, "w:xz"),
    "zstd": lambda files: pyarrow.compress(tar_of(files), "zstd", asbytes=True),
}


@pytest.mark.parametrize("packer", PACKERS)
def test_packing_changes_nothing(read, packer):
    archive = PACKERS[packer](FILES)
    container(archive[:512])
    assert read(archive).summary == read(FILES).summary


@pytest.mark.parametrize("format", ["zip", "gztar"])
def test_a_folder_reads_like_its_archive(read, tmp_path, format):
    folder = write_folder(tmp_path / "photos", size=4)
    shutil.make_archive(tmp_path / "packed", format, folder)
    assert read(next(tmp_path.glob("packed.*"))).summary == read(folder).summary


def test_zip64_with_a_comment(read, monkeypatch):
    expected = read(FILES).summary
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 10)
    archive = zip_of(FILES)
    assert b"PK\x06\x06" in archive
    assert read(archive[:-2] + b"\x05\x00hello").summary == expected


def zip_with_raw_class(raw, extra=lambda name: b""):
    """A zip that does not say how its names are encoded."""
    placeholder = "Z" * len(raw)
    buffer = BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, data in pictures("cat", placeholder).items():
            info = zipfile.ZipInfo(name)
            info.extra = extra(name.encode().replace(placeholder.encode(), raw))
            archive.writestr(info, data)
    return buffer.getvalue().replace(placeholder.encode(), raw)


def test_zip_names_in_other_encodings(read):
    def unicode_path(name):
        field = b"\1" + zlib.crc32(name).to_bytes(4, "little") + name.decode("cp866").encode()
        return b"up" + len(field).to_bytes(2, "little") + field

    assert read(zip_with_raw_class("café".encode())).classes == ["café", "cat"]
    assert read(zip_with_raw_class("кошка".encode("cp866"), unicode_path)).classes[1] == "кошка"
    legacy = read(zip_with_raw_class("café".encode("cp437")))
    assert legacy.classes == ["café", "cat"]
    assert "not UTF-8" in legacy.warnings


@pytest.mark.parametrize("pack", [zip_of, tar_of])
@pytest.mark.parametrize(
    "name", ["../x.png", "cat/../../x.png", "/x.png", "..\\x.png", "C:\\x.png"]
)
def test_a_path_that_leaves_the_archive_is_refused(refusal, pack, name):
    error = refusal(pack(FILES | {name: picture(0)}))
    assert error.code == "unsafe_path"
    assert "x.png" in error.message


def test_links_are_not_followed(read, tmp_path):
    outside = write_folder(tmp_path / "outside", per_class=1, size=4)
    folder = write_folder(tmp_path / "photos", size=4)
    expected = read(folder).summary.digest
    (folder / "class_0/link.png").symlink_to(outside / "class_0/0_000.png")
    (folder / "linked").symlink_to(outside / "class_1")
    os.mkfifo(folder / "class_0/pipe.png")
    with tarfile.open(tmp_path / "links.tar", "w") as tar:
        tar.add(folder, ".")
        hard = tarfile.TarInfo("class_1/hard.png")
        hard.type, hard.linkname = tarfile.LNKTYPE, "./class_0/0_000.png"
        tar.addfile(hard)
    with zipfile.ZipFile(tmp_path / "links.zip", "w") as archive:
        for file in folder.glob("class_*/?_*.png"):
            archive.write(file, file.relative_to(folder))
        link = zipfile.ZipInfo("class_0/link.png")
        link.external_attr = stat.S_IFLNK << 16
        archive.writestr(link, str(outside / "class_0/0_000.png"))
    for source in (folder, tmp_path / "links.tar", tmp_path / "links.zip"):
        data = read(source)
        assert data.summary.digest == expected
        assert "not followed: class_0/link.png" in data.warnings


@pytest.mark.parametrize(
    ("body", "said"),
    [(b"", "empty"), (b"hello", "not an archive"), (picture(0), "single image"), (b"--x", "-T")],
)
def test_what_is_no_archive_is_refused(refusal, body, said):
    with pytest.raises(InvalidInput, match=said):
        container(body)
    assert refusal(body).code == "not_an_archive"


@pytest.mark.parametrize("packer", PACKERS)
def test_a_cut_archive_is_never_taken_for_a_smaller_one(refusal, packer):
    archive = PACKERS[packer](FILES)
    for end in (8192, 8300, 8800) if packer == "tar" else (len(archive) // 2, len(archive) - 4):
        assert refusal(archive[:end]).code == "unreadable_archive"


@settings(
    max_examples=120,
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture],
)
@given(st.sampled_from(["stored", "wrapped", "tar", "gzip"]), st.randoms(use_true_random=True))
def test_damage_is_refused_or_reported_or_harmless(read, packer, random):
    archive = bytearray(PACKERS[packer](FILES))
    archive[random.randrange(len(archive))] ^= random.randrange(1, 256)
    try:
        data = read(bytes(archive))
    except HkdError:
        return
    assert sum(data.counts) == len(FILES) or data.warnings


def test_zips_that_cannot_be_read_say_why(refusal):
    assert "bzip2" in refusal(zip_of(FILES, zipfile.ZIP_BZIP2)).message
    locked = bytearray(zip_of(FILES))
    locked[locked.index(b"PK\x01\x02") + 8] |= 1
    assert "password" in refusal(bytes(locked)).message


@pytest.mark.parametrize("pack", [zip_of, tar_of])
@pytest.mark.parametrize("limit", ["upload_bytes", "unpacked_bytes", "files", "pixels"])
def test_limits_are_exact(read, refusal, pack, limit):
    archive = pack(FILES)
    needed = {
        "upload_bytes": len(archive),
        "unpacked_bytes": sum(map(len, FILES.values())),
        "files": len(FILES),
        "pixels": 16,
    }[limit]
    assert sum(read(archive, limits=Limits(**{limit: needed})).counts) == len(FILES)
    error = refusal(archive, limits=Limits(**{limit: needed - 1}))
    assert (error.code, error.status) == ("too_large", 413)
    assert f"HKD_MAX_{limit.upper()}" in error.message


def test_a_zip_past_a_limit_is_refused_before_any_image_is_read(refusal):
    progress = []
    files = pictures("cat", "dog", each=150) | {"z.bin": bytes(200_000)}
    error = refusal(files, limits=Limits(unpacked_bytes=100_000), progress=progress.append)
    assert (error.code, progress) == ("too_large", [])
