"""Reaching a service from the shell: its token, and a collection's URL with a selection in it."""

from __future__ import annotations

import os
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import TYPE_CHECKING, Annotated, Any
from urllib.parse import parse_qs, unquote
from zoneinfo import ZoneInfo

import typer

from sketchcore import tasks
from sketchcore.errors import SketchError
from sketchcore_service import client
from sketchcore_service.cli.flags import comma_list

if TYPE_CHECKING:
    from sketchcore.storage import Selection

TOKEN_VARIABLE = "SKETCHCORE_TOKEN"
PATIENCE = 10.0
_LISTS, _TIMES = ("sites", "exclude_sites", "groups"), ("start", "end")

CollectionUrl = Annotated[
    str, typer.Argument(metavar="COLLECTION_URL", help="http://HOST/v1/collections/NAME")
]
Token = Annotated[str | None, typer.Option(envvar=TOKEN_VARIABLE, help="Safer in the environment.")]
Patience = Annotated[
    float, typer.Option(min=0, help="Seconds to keep trying while the service is away or busy.")
]


def is_collection_url(source: object) -> bool:
    """Return whether an argument names a collection, and not a file or a table on the web."""
    return bool(re.match(r"https?://[^?#]+/v1/collections/", str(source)))


@contextmanager
def connected(
    url: str, token: str | None = None, patience: float = PATIENCE
) -> Iterator[client.RemoteCollection]:
    """Give the collection at a URL that has no selection in it."""
    base, name = client.split_collection_url(url)
    with client.Client(base, token or os.environ.get(TOKEN_VARIABLE), patience=patience) as service:
        yield service.collection(name)


def load_model(source: str) -> tasks.Model:
    """Return the model in a file, or the stored one at a URL."""
    if not is_collection_url(source):
        return tasks.Model.load(source)
    if not (parts := re.fullmatch(r"(.+)/models/([^/?#]+)", source)):
        raise SketchError(f"{source} is not a stored model's URL, which ends in /models/NAME.")
    with connected(parts[1]) as collection:
        return collection.model(unquote(parts[2]))


@contextmanager
def selected(
    url: str,
    groups: Sequence[str] | None = None,
    token: str | None = None,
    patience: float = PATIENCE,
) -> Iterator[tuple[client.RemoteCollection, Selection]]:
    """Give a collection, and the part of it that the URL's query string and `--groups` select."""
    address, _, query = url.partition("?")
    given = parse_qs(query, keep_blank_values=True)
    if unknown := given.keys() - {*_LISTS, *_TIMES}:
        raise SketchError(
            f'A collection\'s URL cannot select by "{min(unknown)}". Use sites, exclude_sites, '
            "groups, start and end, as in URL?sites=north,south&start=2025-06-01."
        )
    if groups and "groups" in given:
        raise typer.BadParameter("name the groups in the URL or with --groups, not in both.")
    given |= {"groups": list(groups)} if groups else {}
    with connected(address, token, patience) as collection:
        yield collection, _selection(collection, given)


def _selection(collection: client.RemoteCollection, given: dict[str, list[str]]) -> Selection:
    from sketchcore.storage import Selection

    fields: dict[str, Any] = {name: comma_list(given[name]) for name in given.keys() & _LISTS}
    fields |= {name: _time(collection, given[name][-1]) for name in given.keys() & _TIMES}
    return Selection.checked(fields, SketchError, "The selection in the URL is not valid")


def _time(collection: client.RemoteCollection, text: str) -> datetime | str:
    """Read a time with no zone in the zone in which the collection's periods begin."""
    if not re.fullmatch(r"\d{4}-\d\d-\d\d(T[\d:]+)?", text):
        return text
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return text
    return moment.replace(tzinfo=ZoneInfo(collection.summary().zone or "UTC"))
