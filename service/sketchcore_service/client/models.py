"""The models that a collection keeps by name."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sketchcore import tasks
from sketchcore.storage import StoredModel
from sketchcore_service.client.connection import parsed, segment
from sketchcore_service.client.endpoint import Endpoint
from sketchcore_service.schemas.monitors import ModelList

if TYPE_CHECKING:
    from sketchcore.tasks import Model


class Models(Endpoint):
    """The methods of `RemoteCollection` for stored models."""

    def save_model(self, name: str, model: Model) -> StoredModel:
        """Keep a model under a name, in place of any that has it.

        The service then scores rows at `models/NAME/predict`, and a monitor can name the model.

        Parameters
        ----------
        name : str
        model : Model

        Returns
        -------
        StoredModel
            Its `name`, `task`, `columns`, `fingerprint` and the time when it was `saved`.

        Examples
        --------
        >>> trips.save_model("line", trips.decode("linear", target="y")).task
        'linear'
        """
        content = model.model_dump_json()
        return parsed(self._send("PUT", _path(name), content=content), StoredModel)

    def model(self, name: str) -> Model:
        """Fetch a stored model. It then predicts here, so no row is sent.

        Examples
        --------
        >>> _ = trips.save_model("line", trips.decode("linear", target="y"))
        >>> trips.model("line").predict(rows).shape
        (600,)
        """
        return tasks.Model.from_dict(self._send("GET", _path(name)).json())

    def models(self) -> list[StoredModel]:
        """List the stored models.

        Examples
        --------
        >>> trips.models()
        []
        """
        return parsed(self._send("GET", "/models"), ModelList).models

    def delete_model(self, name: str) -> None:
        """Delete a stored model that no monitor names.

        Examples
        --------
        >>> _ = trips.save_model("line", trips.decode("linear", target="y"))
        >>> trips.delete_model("line")
        """
        self._send("DELETE", _path(name))


def _path(name: str) -> str:
    return f"/models/{segment(name, 'model')}"
