"""A model's numbers, laid out as the command line and a notebook show them."""

from __future__ import annotations

from fastapi import APIRouter, Response
from pydantic import Field

from sketchcore.records import Record
from sketchcore.storage import Message
from sketchcore.tasks import AnyModel
from sketchcore_service.server.access import Anyone
from sketchcore_service.server.runtime import Service

router = APIRouter(tags=["models"])


class ReportRequest(Message):
    model: AnyModel


class Report(Record):
    facts: dict[str, str] = Field(description="What a reader needs to know of the parameters.")
    parameters: list[list[str | int | float | None]] = Field(
        description="A header and then rows, or nothing if they would tell a reader nothing."
    )


@router.post("/reports", response_model=Report)
async def report(service: Service, caller: Anyone, request: ReportRequest) -> Response:
    """Give a model's parameters as a table, in the table's units. This decodes nothing."""

    def work() -> Response:
        model = request.model
        facts = model.copy_with(risk=None).facts()
        told = {name: str(fact) for name, fact in facts.items() if fact is not None}
        table = Report.model_validate({"facts": told, "parameters": model.parameter_table()})
        return Response(table.model_dump_json(), media_type="application/json")

    return await service.sketches.run(work, caller.owner)
