"""A job's fields, gathered from a JSON or YAML file, the command's options and `--set`."""

import json
import re
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from hkd.errors import InvalidInput
from hkd.spec import JobSpec

MOST_BYTES = 100_000
# training.augment.crop_scale.0 is the deepest value of a spec. Going no deeper also keeps YAML
# aliases from looping.
_DEPTH = 4
_BLANKS = {"\t", "\N{NO-BREAK SPACE}"}
_NAMED = ("teacher", "student", "method")


def gather(file: Path | None, names: Mapping[str, str | None], sets: Iterable[str]) -> Any:
    """The file's fields, under `names` (of teacher, student, method), under `a.b=value` pairs."""
    fields = read_spec(file) if file else {}
    method_in_file = "method" in fields
    for section, name in names.items():
        if name is not None:
            _put(fields, [section, "name"], name)
    for assignment in sets:
        key, _, value = assignment.partition("=")
        if not key.strip() or not value.strip():
            raise _invalid(f"--set {assignment}", "write field=value, such as training.epochs=20")
        _put(fields, _key(key).split("."), _load(value.encode(errors="replace"), f"--set {key}"))
    fields = _tidy(fields, "--set")
    if not method_in_file and isinstance(fields.get("method"), dict):
        fields["method"].setdefault("name", JobSpec.model_fields["method"].default.name)
    return fields


def read_spec(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise _invalid(file, f"a job spec has at most {MOST_BYTES:,} bytes. Name another file")
    if not data.strip():
        raise _invalid(file, "the file is empty")
    fields = _load(data, file, as_json=file.suffix.lower() == ".json")
    if not isinstance(fields, dict):
        raise _invalid(file, "a job spec is an object of named fields, such as `student: resnet18`")
    tidied: dict[str, Any] = _tidy(fields, file)
    return tidied


def _load(data: bytes, origin: Path | str, as_json: bool = False) -> Any:
    """Both readers take bytes, and tell UTF-8 from UTF-16 themselves."""
    try:
        if as_json:
            return json.loads(data, object_pairs_hook=lambda pairs: _object(pairs, origin))
        return YAML(typ="safe", pure=True).load(data)
    except (UnicodeDecodeError, ReaderError):
        raise _invalid(origin, "this is not UTF-8 text. Save it with the UTF-8 encoding") from None
    except json.JSONDecodeError as error:
        raise _invalid(
            f"{origin}, line {error.lineno}",
            f"{error.msg.lower()}, found {error.doc[error.pos : error.pos + 12]!r}. JSON has only "
            'straight "double quotes", no comments and no comma before a closing bracket',
        ) from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if isinstance(origin, Path) else ""
        text = getattr(error.problem_mark, "buffer", None) or ""
        hint = ". YAML takes plain spaces, not tabs or no-break spaces" * bool(_BLANKS & set(text))
        raise _invalid(f"{origin}{line}", f"{error.problem}{hint}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise _invalid(origin, f"it cannot be read: {error}") from None


def _tidy(value: Any, origin: Path | str, depth: int = _DEPTH) -> Any:
    """In lower case, as every field, choice and model name is. An empty field is left out."""
    if isinstance(value, str):
        # Pydantic reads "16" as a number, except among choices such as method.queries.
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else value.strip().lower()
    if depth and isinstance(value, list):
        return [_tidy(item, origin, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        fields = _object(value.items(), origin).items()
        return {key: _tidy(item, origin, depth - 1) for key, item in fields if item is not None}
    return value


def _object(pairs: Iterable[tuple[Any, Any]], origin: Path | str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if _key(key) in fields:
            raise _invalid(origin, f"found duplicate key {_key(key)!r}. Keep one of the two")
        fields[_key(key)] = value
    return fields


def _key(key: Any) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def _put(fields: dict[str, Any], steps: list[str], value: Any) -> None:
    if steps[0] in _NAMED and isinstance(fields.get(steps[0]), str):
        fields[steps[0]] = {"name": fields[steps[0]]}
    for step in steps[:-1]:
        fields = fields.setdefault(step, {})
        if not isinstance(fields, dict):
            raise _invalid(".".join(steps), f"{step} is given as one value, with no fields in it")
    fields[steps[-1]] = value


def _invalid(origin: Path | str, cause: str) -> InvalidInput:
    return InvalidInput("invalid_spec", f"{origin}: {cause}.")
