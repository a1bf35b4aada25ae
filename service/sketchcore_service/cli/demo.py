"""The command that shows the whole product at work."""

import signal
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Annotated

import typer

from sketchcore_service.cli.common import note, show_table
from sketchcore_service.server import Settings


def register(app: typer.Typer) -> None:
    app.command()(demo)


def demo(
    serve: Annotated[
        bool, typer.Option("--serve", help="Leave the service and its web page running.")
    ] = False,
    port: Annotated[
        int | None, typer.Option(min=0, max=65_535, help="By default, any free port.")
    ] = None,
    rows: Annotated[
        int, typer.Option(min=50_000, max=10_000_000, help="Rows of all three sites together.")
    ] = 300_000,
) -> None:
    """Sketch three made-up sites, and hold the service's models against scikit-learn's.

    Nothing is downloaded, and nothing is left on disk.
    """
    from sketchcore_service.cli.demo_run import contest, fill
    from sketchcore_service.client import Client
    from sketchcore_service.server import serving

    # Being told to stop then cleans up as Ctrl-C does.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with TemporaryDirectory(prefix="sketchcore-demo-") as folder:
        (data := Path(folder, "data")).mkdir()
        settings = Settings(store=str(Path(folder, "store")), data_root=str(data), port=port or 0)
        with serving(settings) as url, Client(url) as client:
            note(f"Started the service on {url}.")
            collection = fill(client, data, rows, note)
            total = collection.sketch()
            kilobytes = len(total.to_bytes()) // 1000
            note(f"Merged: {total.count:,} rows in a sketch of {kilobytes} KB. Decoding over HTTP.")
            outcomes = contest(collection, data)
            print("\nMean loss per row of each model decoded from the sketch; lower is better.\n")
            show_table(
                ["task", "service says", "90% interval", "on the rows", "scikit-learn", "ratio"],
                (
                    [
                        *(task, round(risk.estimate, 4)),
                        "exact" if risk.kind == "exact" else f"{risk.low:.4f} to {risk.high:.4f}",
                        *(round(exact, 4), round(reference, 4), f"{exact / reference:.4f}"),
                    ]
                    for task, risk, exact, reference in outcomes
                ),
            )
            print("\nscikit-learn was fitted on the pooled rows, which the service never saw.")
            if serve:
                _stay(url)


def _stay(url: str) -> None:
    with suppress(KeyboardInterrupt):
        print(f"\nServing on {url} until Ctrl-C. Open it in a browser.", flush=True)
        while True:
            time.sleep(3600)
