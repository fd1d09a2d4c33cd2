"""schemathesis against the OpenAPI document. FUZZ_EXAMPLES and FUZZ_SEED give a longer run."""

import os
import re
import subprocess
import sys

import pytest

from hkd.sweeps import parse_sweep
from hkd_store import models, sweeps, webhooks
from tests.support.images import write_folder
from tests.support.store import (
    PROJECT,
    WEIGHTS,
    claim_job,
    finish,
    spec_for,
    stored_dataset,
    submit,
    uploaded,
)


# Postgres refuses text and numbers that SQLite takes.
@pytest.mark.parametrize("settings", ["postgres"], indirect=True)
def test_no_request_is_answered_with_a_server_error(api, store, dead_port, tmp_path):
    """No worker runs and no webhook is sent, so nothing that a request names is reached."""
    dataset = stored_dataset(store, write_folder(tmp_path / "photos"))
    job = submit(store, dataset)
    finish(store, claim_job(store))
    store.settings.webhook_hosts = [f"127.0.0.1:{dead_port}"]
    ids = {
        "jobs": job,
        "sweeps": sweeps.submit(store, PROJECT, parse_sweep(spec_for(dataset))).id,
        "datasets": dataset,
        "models": models.add(store, PROJECT, None, WEIGHTS, uploaded(store)).id,
        "webhooks": webhooks.add(store, PROJECT, f"http://127.0.0.1:{dead_port}").id,
    }
    # With no real names, most requests would end at the same 404 or 422.
    real = {f"^GET /{resource}/": {"path.id": id} for resource, id in ids.items()} | {
        "^POST /(jobs|sweeps)$": {
            "body.dataset": dataset,
            "body.student": "resnet18",
            "body.teacher": job,
        },
        "^POST /jobs/.*/exports$": {"path.id": job},
        "^POST /models$": {"query.architecture": "resnet18"},
        # Or it would set a limit of 0 on its own project.
        "^PATCH /projects/": {"path.name": "other"},
    }
    (tmp_path / "schemathesis.toml").write_text(
        "".join(
            f'[[operations]]\ninclude-name-regex = "{operations}"\n[operations.parameters]\n'
            + "".join(f'"{name}" = "{value}"\n' for name, value in parameters.items())
            for operations, parameters in real.items()
        )
    )
    examples = os.environ.get("FUZZ_EXAMPLES")
    command = [
        *(sys.executable, "-c", "from schemathesis.cli import schemathesis; schemathesis()"),
        *("run", str(api.base_url.join("/openapi.json"))),
        f"--header=Authorization: {api.headers['authorization']}",
        "--checks=not_a_server_error",
        f"--phases={'examples,coverage,fuzzing' if examples else 'fuzzing'}",
        f"--max-examples={examples or 4}",
        f"--seed={os.environ.get('FUZZ_SEED', 0)}",
        "--generation-database=none",
        "--suppress-health-check=all",
    ]
    tested = 0
    # It takes ids from the answers that it gets, so deleting comes last.
    for methods in ("--exclude-method=DELETE", "--include-method=DELETE"):
        done = subprocess.run([*command, methods], cwd=tmp_path, capture_output=True, text=True)
        print(done.stdout)
        assert done.returncode == 0, done.stderr
        assert api.get("/jobs").json()["items"][0]["id"] != job, "no spec was accepted"
        tested += int(re.search(r"Tested: (\d+)", done.stdout)[1])
    assert tested == sum(map(len, api.get("/openapi.json").json()["paths"].values()))
