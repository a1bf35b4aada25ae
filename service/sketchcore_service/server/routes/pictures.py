"""A selection's density, with a model laid over it, or its change from another's."""

from __future__ import annotations

from fastapi import APIRouter, Response
from pydantic import Field

from sketchcore.display import Picture, change_picture, picture
from sketchcore.errors import TaskError
from sketchcore.storage import Selection
from sketchcore.tasks import AnyModel
from sketchcore_service.server.questions import Question
from sketchcore_service.server.views import Viewer

router = APIRouter(prefix="/collections/{name}", tags=["models"])


class PictureQuestion(Question):
    model: AnyModel | None = None
    against: Selection | None = Field(
        default=None, description="Show the change from `select` to this, in place of a model."
    )
    x: str | None = Field(default=None, description="By default, two telling columns are chosen.")
    y: str | None = None
    seed: int = Field(default=0, ge=0, lt=2**32, description="Seeds the decoder.")


@router.post("/picture", response_model=Picture)
async def draw_picture(view: Viewer, question: PictureQuestion) -> Response:
    """Give the decoded density of two columns, and a model's marks on it, ready to be drawn.

    As with a coreset, a site gets only that of its own rows.
    """

    def work() -> Picture:
        sketch = view.sketch(question.select, decoding=True)
        plane = (question.x, question.y, question.seed)
        if question.against is None:
            return picture(sketch, question.model, *plane)
        if question.model is not None:
            raise TaskError("A picture shows a model or a change. Leave out model or against.")
        return change_picture(sketch, view.sketch(question.against, decoding=True), *plane)

    return await view.heavy(work)
