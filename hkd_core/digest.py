"""Names a stored thing by all that determines it."""

import hashlib
import json
from typing import Any


def digest(facts: list[Any]) -> str:
    return hashlib.sha256(json.dumps(facts).encode()).hexdigest()[:32]
