import socket

import httpx
import pytest

from hkd_api.server import serving

KEY = "the-key"


@pytest.fixture
def api(store):
    """A client of the real server, on `store`, with no worker."""
    headers = {"Authorization": f"Bearer {KEY}"}
    with serving(store, KEY) as url, httpx.Client(base_url=url, headers=headers, timeout=60) as api:
        yield api


@pytest.fixture
def dead_port():
    """A loopback port that this test holds, and on which nothing listens."""
    with socket.socket() as held:
        held.bind(("127.0.0.1", 0))
        yield held.getsockname()[1]


@pytest.fixture
def refusal(tmp_path):
    """Checks that a response is a problem of the given status and code, and gives its detail."""

    def check(response, status, code):
        problem = response.json()
        assert (response.status_code, problem.get("code")) == (status, code), problem
        assert response.headers["content-type"] == "application/problem+json"
        assert set(problem) == {"type", "title", "status", "code", "detail"}
        assert problem["status"] == status
        assert str(tmp_path) not in response.text
        return problem["detail"]

    return check
