"""timm's architectures, known without importing torch. `hkd_core.models.survey` writes the file."""

from functools import cache
from pathlib import Path
from typing import Literal

from hkd.errors import InvalidInput, listing, suggestion
from hkd.resources import Resource

FILE = Path(__file__).with_name("catalogue.jsonl")


class Architecture(Resource):
    name: str
    family: str
    parameters: int
    """With the published head."""
    batch_norm: bool
    image_size: int
    """The side that it was designed for."""
    weights: dict[str, int]
    """Tags of the published weights, the default first, each with the side it was trained at."""
    min_side: int = 1
    patch: int = 1
    """Sides are multiples of this."""
    resizable: Literal["always", "from_scratch", "never"] = "always"
    """Whether it takes other sizes. Token-mixing MLPs do, but their weights fit one size."""


@cache
def _architectures() -> dict[str, Architecture]:
    entries = map(Architecture.model_validate_json, FILE.read_bytes().splitlines())
    return {entry.name: entry for entry in entries}


def lookup(name: str, field: str) -> Architecture:
    """The entry for `architecture` or `architecture.tag`. `field` is where the user wrote it."""
    base, dot, tag = name.partition(".")
    entry = _architectures().get(base)
    if entry is None:
        hint = suggestion(base, _architectures())
        if not hint and (longer := [entry.name for entry in search(base)]):
            hint = f" Did you mean one of {listing(longer, 5)}?"
        raise InvalidInput(
            "unknown_model",
            f"{field}: there is no model named {name!r}.{hint} "
            "`hkd architectures` and GET /architectures?q= search the names.",
        )
    if dot and tag not in entry.weights:
        known = listing([f"{base}.{tag}" for tag in entry.weights], 20)
        raise InvalidInput(
            "unknown_model",
            f"{field}: {base} has no published weights tagged {tag!r}. Use {known or base}.",
        )
    return entry


def search(q: str) -> list[Architecture]:
    """Architectures whose name or family contains `q`, by name."""
    q = q.strip().lower().partition(".")[0]
    return [entry for entry in _architectures().values() if q in entry.name or q in entry.family]
