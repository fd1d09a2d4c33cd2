"""A job's fields, gathered from a JSON or YAML file, the command's options and `--set`."""

import json
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.error import MarkedYAMLError, YAMLError
from ruamel.yaml.reader import ReaderError

from hkd.spec import JobSpec
from hkd.spelling import field_name, invalid, tidy, unique_fields

MOST_BYTES = 100_000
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
            raise invalid(f"--set {assignment}", "write field=value, such as training.epochs=20")
        _put(
            fields,
            field_name(key).split("."),
            _load(value.encode(errors="replace"), f"--set {key}"),
        )
    fields = tidy(fields, "--set")
    if not method_in_file and isinstance(fields.get("method"), dict):
        fields["method"].setdefault("name", JobSpec.model_fields["method"].default.name)
    return fields


def read_spec(file: Path) -> dict[str, Any]:
    with file.open("rb") as stream:
        data = stream.read(MOST_BYTES + 1)
    if len(data) > MOST_BYTES:
        raise invalid(file, f"a job spec has at most {MOST_BYTES:,} bytes. Name another file")
    if not data.strip():
        raise invalid(file, "the file is empty")
    fields = _load(data, file, as_json=file.suffix.lower() == ".json")
    if not isinstance(fields, dict):
        raise invalid(file, "a job spec is an object of named fields, such as `student: resnet18`")
    tidied: dict[str, Any] = tidy(fields, file)
    return tidied


def _load(data: bytes, origin: Path | str, as_json: bool = False) -> Any:
    """Both readers take bytes, and tell UTF-8 from UTF-16 themselves."""
    try:
        if as_json:
            return json.loads(data, object_pairs_hook=lambda pairs: unique_fields(pairs, origin))
        return YAML(typ="safe", pure=True).load(data)
    except (UnicodeDecodeError, ReaderError):
        raise invalid(origin, "this is not UTF-8 text. Save it with the UTF-8 encoding") from None
    except json.JSONDecodeError as error:
        raise invalid(
            f"{origin}, line {error.lineno}",
            f"{error.msg.lower()}, found {error.doc[error.pos : error.pos + 12]!r}. JSON has only "
            'straight "double quotes", no comments and no comma before a closing bracket',
        ) from None
    except MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if isinstance(origin, Path) else ""
        text = getattr(error.problem_mark, "buffer", None) or ""
        hint = ". YAML takes plain spaces, not tabs or no-break spaces" * bool(_BLANKS & set(text))
        raise invalid(f"{origin}{line}", f"{error.problem}{hint}") from None
    except (YAMLError, ValueError, TypeError, RecursionError) as error:
        raise invalid(origin, f"it cannot be read: {error}") from None


def _put(fields: dict[str, Any], steps: list[str], value: Any) -> None:
    if steps[0] in _NAMED and isinstance(fields.get(steps[0]), str):
        fields[steps[0]] = {"name": fields[steps[0]]}
    for step in steps[:-1]:
        fields = fields.setdefault(step, {})
        if not isinstance(fields, dict):
            raise invalid(".".join(steps), f"{step} is given as one value, with no fields in it")
    fields[steps[-1]] = value
