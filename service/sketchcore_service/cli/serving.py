"""An operator's commands: running the service, its tokens and its store."""

from contextlib import suppress
from typing import Annotated, Literal

import typer

from sketchcore import migrations, storage
from sketchcore.errors import SketchError
from sketchcore_service import server
from sketchcore_service.cli.arguments import (
    AsJson,
)
from sketchcore_service.cli.console import (
    note,
    show_json,
    show_table,
    warn,
)
from sketchcore_service.cli.flags import new_app, with_flags
from sketchcore_service.server import Settings

StoreFlag = Annotated[
    str,
    typer.Option("--store", envvar="SKETCHCORE_STORE", help="The store: a folder or s3:// URL."),
]


def register(app: typer.Typer) -> None:
    app.command()(serve)
    app.command()(migrate)
    tokens = new_app(help="Make, list and revoke tokens. A running service sees changes at once.")
    tokens.command("create")(create_token)
    tokens.command("show")(show_token)
    tokens.command("list")(list_tokens)
    tokens.command("revoke")(revoke_token)
    app.add_typer(tokens, name="token")
    stores = new_app(help="Check or copy a service's store.")
    stores.command()(verify)
    stores.command()(copy)
    app.add_typer(stores, name="store")


@with_flags("settings", Settings, environment="SKETCHCORE_")
def serve(*, settings: Settings) -> None:
    """Run the HTTP service. It needs no other process."""
    server.log_as_json(settings.log_level)
    server.serve(settings, _announce)


def _announce(addresses: server.Addresses) -> None:
    text = f"Serving on {addresses.url} (the page; routes at /docs)\n"
    if addresses.signed_in:
        text += f"Open {addresses.signed_in} to sign in as an admin.\n"
    with suppress(OSError):  # The output may go to a full disk.
        print(text, end="", flush=True)


def show_token(store: StoreFlag) -> None:
    """Print the admin's token that the service made when you first started it."""
    if not (first := server.find_first_token(storage.Store(store, create=False))):
        raise SketchError(
            f"You keep no token for {store}. Make one with `sketchcore token create --role admin`."
        )
    print(first.secret)


def create_token(
    store: StoreFlag,
    role: Annotated[Literal["admin", "reader", "site"], typer.Option(help="What it allows.")],
    collection: Annotated[str | None, typer.Option(help="For a site token.")] = None,
    site: Annotated[str | None, typer.Option(help="For a site token.")] = None,
    label: Annotated[str, typer.Option(help="A reminder of who holds it.")] = "",
) -> None:
    """Print a new token."""
    # Only an admin's token can come before the store, so a mistyped path is caught.
    opened = storage.Store(store, create=role == "admin")
    if opened.is_new:
        warn(f"There was no store at {store}, so a new one was made. The token is for it alone.")
    tokens = opened.tokens
    secret, token = tokens.create(role, collection=collection, site=site, label=label)
    print(secret)
    note(f"Made {role} token {token.id}. Keep it now: the store holds only its hash.")
    if not any(one.role == "admin" and not one.revoked for one in tokens.all()):
        note("No admin has a token for this store. Make one with --role admin.")


def list_tokens(store: StoreFlag, as_json: AsJson = False) -> None:
    """List the tokens, without their secrets."""
    header = ("id", "role", "collection", "site", "label", "created", "revoked")
    rows = [
        (
            *(token.id, token.role, token.collection and token.collection.name),
            *(token.site, token.label, token.created.isoformat(timespec="seconds")),
            token.revoked is not None,
        )
        for token in storage.Store(store, create=False).tokens.all()
    ]
    if as_json:
        show_json([dict(zip(header, row, strict=True)) for row in rows])
    else:
        show_table(header, rows)


def revoke_token(
    id: Annotated[str, typer.Argument(help="The id from `token list`.")], store: StoreFlag
) -> None:
    """Revoke a token."""
    token = storage.Store(store, create=False).tokens.revoke(id)
    note(f"Revoked {token.role} token {token.id}.")


def migrate(
    path: Annotated[str, typer.Argument(help="A store's folder or s3:// URL, or a pickle.")],
) -> None:
    """Bring an old store, or a pickle of release 0.1.0, up to date.

    Stop the service first. Sketch, spec and model files of every format open without this.
    """
    print(migrations.migrate(path))


def verify(store: StoreFlag, as_json: AsJson = False) -> None:
    """Read a whole store, and name whatever is missing or altered. Nothing is changed."""
    opened = storage.Store(store, create=False, untouched=True)
    findings = opened.verify()
    if as_json:
        show_json({"damage": findings})
    elif findings:
        show_table(["damage"], ([finding] for finding in findings))
    else:
        print(f"The store is sound: {len(opened.names())} collection(s) checked.")
    if findings:
        raise SketchError(
            f"Found {len(findings)} damaged item(s). Restore them from a backup. A damaged "
            "contribution can be retracted instead, and a damaged roll-up deleted."
        )


def copy(
    target: Annotated[str, typer.Argument(help="An empty folder or s3:// URL.")], store: StoreFlag
) -> None:
    """Copy a store, with its tokens, and verify the copy. Stop the service first."""
    storage.Store(store, create=False, untouched=True).copy_to(target)
    verify(target)
