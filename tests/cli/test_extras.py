"""What a command says when its extra is not installed."""

from types import SimpleNamespace

import pytest

from hkd.cli import extras
from hkd.errors import HkdError


@pytest.mark.parametrize(
    ("python", "extra", "names_a_python"),
    [((3, 15, 1), "predict", True), ((3, 14, 8), "predict", False), ((3, 15, 1), "store", False)],
)
def test_the_advice_names_a_python_where_pip_would_fail(python, extra, names_a_python, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda _: None)
    monkeypatch.setattr(extras, "sys", SimpleNamespace(version_info=python))
    with pytest.raises(HkdError, match=f"the `{extra}` extra") as refusal:
        extras.require(extra)
    assert ("with Python 3.14" in refusal.value.message) == names_a_python
