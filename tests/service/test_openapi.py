"""Schemathesis sends what the OpenAPI document allows, and what it does not, to a real service."""

import os
from urllib.parse import urlencode

import pytest
import schemathesis
from hypothesis import HealthCheck, Phase, assume, given, settings
from hypothesis import strategies as st
from schemathesis import GenerationMode
from schemathesis.checks import not_a_server_error
from schemathesis.specs.openapi.checks import (
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
    status_code_conformance,
)

from sketchcore_service.schemas import SKETCH_MEDIA_TYPE
from tests.storage.batches import batch, day, rows, spec

CHECKS = [
    not_a_server_error,
    status_code_conformance,
    content_type_conformance,
    response_headers_conformance,
    response_schema_conformance,
]


EXAMPLES = int(os.environ.get("SKETCHCORE_FUZZ_EXAMPLES", 4))

# Random bytes alone would never get past the first check of a file.
REAL_FILES = {
    SKETCH_MEDIA_TYPE: st.integers(0, 2).map(lambda seed: batch(seed).to_bytes()),
    "text/csv": st.integers(0, 2).map(lambda seed: rows(seed).to_csv(index=False).encode()),
}
for media_type, files in REAL_FILES.items():
    schemathesis.openapi.media_type(media_type, files)


def fuzz(service, operation, mode):
    @given(operation.as_strategy(generation_mode=mode))
    @settings(
        max_examples=EXAMPLES,
        deadline=None,
        derandomize=True,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    def send(case):
        # A made-up name would stop every request at a 404.
        if "name" in (case.path_parameters or {}):
            case.path_parameters["name"] = filled(service)
        # The server hangs up on a request line this long, as it should.
        assume(len(urlencode(case.query or {}, doseq=True)) < 30_000)
        case.call_and_validate(base_url=service.url, checks=CHECKS)

    send()


def filled(service):
    pool = service.client.create("fuzzed", spec())
    if not pool.summary().count:
        pool.set_policy(min_rows=1, retention_days=None)
        pool.push(batch(0), site="a", id=str(pool.summary().position), start=day(0))
    return pool.name


@pytest.mark.parametrize("mode", GenerationMode)
def test_no_request_gets_a_5xx_or_an_undocumented_answer(service, mode, monkeypatch):
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    content = service.http.get(f"{service.url}/openapi.json").json()
    operations = [
        found.ok() for found in schemathesis.openapi.from_dict(content).get_all_operations()
    ]
    assert len(operations) == sum(map(len, content["paths"].values()))
    for operation in operations:
        takes_input = operation.definition.raw.keys() & {"parameters", "requestBody"}
        if takes_input or mode is GenerationMode.POSITIVE:
            fuzz(service, operation, mode)
