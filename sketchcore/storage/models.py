"""The models that a collection keeps by name.

Their names are in the monitors' ledger, so that replacing a model is one commit with starting its
monitors afresh, and a model cannot go while a monitor names it.
"""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache

from sketchcore import tasks
from sketchcore.errors import TaskError
from sketchcore.records import parse_json
from sketchcore.storage.backends import (
    Backend,
    add_checksum,
    age_of,
    create_unique,
    unique_name,
    verified_content,
)
from sketchcore.storage.entries import check_name
from sketchcore.storage.errors import ConflictError, DamageError, NotFoundError, PolicyError
from sketchcore.storage.ledger import now
from sketchcore.storage.monitors import MonitorChange, Monitors, MonitorState, StoredModel
from sketchcore.storage.sums import ORPHAN_SECONDS

MAX_MODELS = 256
_IN_MEMORY = 16


class StoredModels:
    def __init__(self, backend: Backend, folder: str, monitors: Monitors) -> None:
        self._backend, self._folder, self._monitors = backend, f"{folder}/models", monitors
        self._parsed = lru_cache(_IN_MEMORY)(self._read)

    def all(self) -> list[StoredModel]:
        return self._monitors.read(lambda state: [state.models[n] for n in sorted(state.models)])

    def record(self, name: str) -> StoredModel:
        return self._monitors.read(lambda state: _record(state, name))

    def get(self, name: str) -> tasks.Model:
        while True:
            record = self.record(name)
            try:
                return self._parsed(record.file)
            except DamageError:
                if self.record(name) == record:  # Otherwise it was replaced meanwhile.
                    raise

    def save(self, name: str, model: tasks.Model) -> StoredModel:
        """Keep a model, in place of any of that name."""
        record = StoredModel(
            name=check_name(name, "model"),
            task=model.task,
            columns=model.columns,
            fingerprint=model.fingerprint,
            saved=now(),
            file=unique_name(),
        )
        key = f"{self._folder}/{record.file}"
        create_unique(self._backend, key, add_checksum(key, model.model_dump_json().encode()))

        def decide(state: MonitorState) -> tuple[MonitorChange, StoredModel | None]:
            if (old := state.models.get(name)) is None and len(state.models) >= MAX_MODELS:
                raise PolicyError(f"A collection keeps at most {MAX_MODELS} models. Delete one.")
            is_new = old is None or old.fingerprint != record.fingerprint
            restarted = [each.restarted() for each in state.watching(name) if is_new]
            return MonitorChange(saved=tuple(restarted), models={name: record}), old

        self._monitors.begin()
        self._erase(self._monitors.commit(decide))
        return record

    def delete(self, name: str) -> None:
        def decide(state: MonitorState) -> tuple[MonitorChange, StoredModel]:
            if watchers := state.watching(name):
                raise ConflictError(
                    f'The monitor "{watchers[0].name}" checks the model "{name}". Edit or delete '
                    "that monitor first."
                )
            return MonitorChange(models={name: None}), _record(state, name)

        self._erase(self._monitors.commit(decide))

    def sweep(self) -> None:
        """Erase the files that a crash or a refusal left behind."""
        files = [
            name for name in self._backend.names(self._folder) if age_of(name) > ORPHAN_SECONDS
        ]
        for file in set(files) - {record.file for record in self.all()}:
            self._backend.delete(f"{self._folder}/{file}")

    def verify(self) -> Iterator[DamageError]:
        for record in self.all():
            try:
                self._read(record.file)
            except DamageError as error:
                if record in self.all():
                    yield error

    def _read(self, file: str) -> tasks.Model:
        key = f"{self._folder}/{file}"
        if (stored := self._backend.get(key)) is None:
            raise DamageError(key, "is missing")
        return tasks.Model.from_dict(parse_json(verified_content(key, stored), TaskError, key), key)

    def _erase(self, record: StoredModel | None) -> None:
        if record:
            self._backend.delete(f"{self._folder}/{record.file}")


def _record(state: MonitorState, name: str) -> StoredModel:
    if name not in state.models:
        raise NotFoundError(f'There is no stored model "{name}". List the models to find it.')
    return state.models[name]
