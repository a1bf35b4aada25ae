"""The privacy flags of `sketch` and `push`."""

from pathlib import Path
from typing import Annotated, Any

import typer

Epsilon = Annotated[
    float | None,
    typer.Option(metavar="E", help="Release under differential privacy, for one row."),
]
Delta = Annotated[
    float | None, typer.Option(metavar="D", help="Goes with --epsilon. [default: 1e-06]")
]
OutboxFolder = Annotated[
    Path | None,
    typer.Option(
        "--outbox",
        metavar="DIR",
        envvar="SKETCHCORE_OUTBOX",
        help="Where releases are kept for retries. [default: ~/.local/state/sketchcore/outbox]",
    ),
]


def privacy_asked(epsilon: float | None, delta: float | None) -> dict[str, Any] | None:
    """Return the arguments of a release, or None for a plain sketch."""
    from sketchcore.privacy import DEFAULT_DELTA

    if epsilon is None:
        if delta is not None:
            raise typer.BadParameter("--delta needs --epsilon.")
        return None
    return {"epsilon": epsilon, "delta": DEFAULT_DELTA if delta is None else delta}
