"""Reads a job spec's fields and values however they are spelt, from a file or from a request."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from hkd.errors import InvalidInput

# training.augment.crop_scale.0 is the deepest value of a spec. Going no deeper also keeps YAML
# aliases from looping.
_DEPTH = 4


def tidy(value: Any, origin: Path | str, depth: int = _DEPTH) -> Any:
    """In lower case, as every field, choice and model name is. An empty field is left out."""
    if isinstance(value, str):
        # Pydantic reads "16" as a number, except among choices such as method.queries.
        return int(value) if re.fullmatch("[0-9]{1,9}", value) else value.strip().lower()
    if depth and isinstance(value, list):
        return [tidy(item, origin, depth - 1) for item in value]
    if depth and isinstance(value, dict):
        fields = unique_fields(value.items(), origin).items()
        return {key: tidy(item, origin, depth - 1) for key, item in fields if item is not None}
    return value


def unique_fields(pairs: Iterable[tuple[Any, Any]], origin: Path | str) -> dict[str, Any]:
    fields: dict[str, Any] = {}
    for key, value in pairs:
        if field_name(key) in fields:
            raise invalid(origin, f"found duplicate key {field_name(key)!r}. Keep one of the two")
        fields[field_name(key)] = value
    return fields


def field_name(key: Any) -> str:
    return "_".join(str(key).lower().replace("-", " ").split())


def invalid(origin: Path | str, cause: str) -> InvalidInput:
    return InvalidInput("invalid_spec", f"{origin}: {cause}.")
