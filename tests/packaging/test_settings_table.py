import re
from pathlib import Path

from hkd_store.settings import Settings

PAGE = Path(__file__).parents[2] / "docs/deployment.md"


def test_the_docs_list_every_setting_with_its_default():
    rows = dict(re.findall(r"(?m)^\| `HKD_(\w+)` \| (.*?) \|", PAGE.read_text(encoding="utf-8")))
    assert set(rows) == {name.upper() for name in Settings.model_fields}
    for name, field in Settings.model_fields.items():
        if isinstance(field.default, int | float):
            assert rows[name.upper()] == f"{field.default:,}"
