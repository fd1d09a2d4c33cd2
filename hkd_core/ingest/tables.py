"""A CSV, TSV or JSON Lines file as rows of text. No value is read as a number or as missing."""

import codecs
import csv
import json
import re
from collections.abc import Callable, Iterator
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import chardet

from hkd.errors import InvalidInput
from hkd_core.ingest.notes import printable

# A row's line number and cells. Empty rows are skipped.
Row = tuple[int, list[str]]
Reading = Callable[[], Iterator[Row]]

_DELIMITERS = ",;\t| "
_LONGEST_LINE = 16 << 20
_to_text = json.JSONDecoder(parse_int=str, parse_float=str, parse_constant=lambda _: None)


class Table:
    def __init__(self, path: str, file: Path) -> None:
        self.path = path
        *self.folders, name = path.split("/")
        self.stem = name.rpartition(".")[0]
        self._file = file
        with file.open("rb") as stream:
            # Only lines that are not ASCII say anything of the encoding, and they may come late.
            lines = iter(partial(stream.readline, 1 << 16), b"")
            sample = b"".join(islice((line for line in lines if not line.isascii()), 1000))
        self.encoding = codecs.lookup(
            chardet.detect(sample, prefer_superset=True)["encoding"] or "utf-8"
        ).name

    def readings(self) -> list[Reading]:
        """The ways to cut it into cells. Which is right shows in what the cells name."""
        if self.path.lower().endswith(("json", "jsonl")):
            return [self._json_rows]
        return [partial(self._csv_rows, delimiter) for delimiter in _DELIMITERS]

    def document_texts(self) -> list[str] | None:
        """The strings in a `.json` file that is one document. None for any other file."""
        if not self.path.lower().endswith(".json") or self._file.stat().st_size > _LONGEST_LINE:
            return None
        try:
            text = json.dumps(json.loads("".join(self._lines())))
        except (ValueError, RecursionError):
            return None
        return [_cell(json.loads(quoted)) for quoted in re.findall(r'"(?:[^"\\]|\\.)*+"', text)]

    def fault(self, line: int | None, cause: str) -> InvalidInput:
        return InvalidInput("bad_labels", f"dataset: {printable(self.where(line))} {cause}")

    def where(self, line: int | None) -> str:
        return self.path if line is None else f"{self.path} line {line}"

    def _lines(self) -> Iterator[str]:
        with self._file.open(encoding=self.encoding, newline="") as text:
            try:
                for line in iter(partial(text.readline, _LONGEST_LINE), ""):
                    # Files that were joined keep their byte-order marks.
                    yield line.removeprefix("\ufeff")
            except UnicodeError:
                raise self.fault(None, "is not text in one encoding. Save it as UTF-8.") from None

    def _csv_rows(self, delimiter: str) -> Iterator[Row]:
        reader = csv.reader(self._lines(), delimiter=delimiter, skipinitialspace=True)
        try:
            for row in reader:
                if any(cells := [cell.strip() for cell in row]):
                    yield reader.line_num, cells
        except csv.Error as error:
            raise self.fault(
                reader.line_num, f"cannot be read ({error}). Check its quotes."
            ) from None

    def _json_rows(self) -> Iterator[Row]:
        """The keys come first, as a header. A key may first appear on any line."""
        keys = list({key: None for _, record in self._records() for key in record})
        yield 0, keys
        for line, record in self._records():
            yield line, [_cell(record.get(key)) for key in keys]

    def _records(self) -> Iterator[tuple[int, dict[str, Any]]]:
        for number, line in enumerate(self._lines(), 1):
            try:
                record = _to_text.decode(line.strip() or "{}")
            except (ValueError, RecursionError):
                record = None
            if not isinstance(record, dict):
                raise self.fault(
                    number,
                    'is not a JSON object. Write one a line: {"file": "a.jpg", "label": "cat"}.',
                )
            if record:
                yield number, {key.strip().casefold(): value for key, value in record.items()}


def _cell(value: Any) -> str:
    if isinstance(value, list) and len(value) <= 1:
        value = value[0] if value else None
    if isinstance(value, list | dict):
        # On several lines, which no name or label may be.
        return json.dumps(value, indent=0)
    text = json.dumps(value) if isinstance(value, bool) else (value or "").strip()
    return text.encode(errors="replace").decode()
