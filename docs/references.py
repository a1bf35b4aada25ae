"""Write the Python, command and route references from the code."""

import html
import inspect
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory

import typer.main

from sketchcore_service import Settings, cli, create_app
from sketchcore_service.server import app

PACKAGES = ("sketchcore", "sketchcore_workers", "sketchcore_service")


def main():
    (folder := Path(__file__).with_name("reference")).mkdir(exist_ok=True)
    for page in (python, commands, routes):
        (folder / f"{page.__name__}.md").write_text("\n\n".join(page()), encoding="utf-8")


def table(header, rows):
    def line(cells):
        texts = (html.escape(" ".join(str(cell).split()), False) for cell in cells)
        return "| " + " | ".join(text.replace("|", "&#124;") for text in texts) + " |"

    return "\n".join(map(line, [header, ["---"] * len(header), *rows])) if rows else ""


def python():
    yield "# Python reference"
    for package in map(import_module, PACKAGES):
        yield f"## {package.__name__}"
        for name in sorted(package.__all__, key=str.lower):
            yield f"::: {getattr(package, name).__module__}.{name}"


def commands():
    yield "# Command reference"
    for name in cli.MODULES:
        yield from command(name, typer.main.get_command(cli.app_for([name])).commands[name])


def command(name, parsed):
    yield f"## sketchcore {name}"
    yield html.escape(parsed.help or "", False)
    rows = [
        [
            f"`{', '.join([*each.opts, *each.secondary_opts])}`",
            each.metavar or "",
            getattr(each, "help", None) or "",
            "" if each.default in (None, False) else each.default,
        ]
        for each in parsed.params
        if not getattr(each, "hidden", False)
    ]
    yield table(["Argument", "Takes", "Meaning", "Default"], rows)
    for word, inner in getattr(parsed, "commands", {}).items():
        yield from command(f"{name} {word}", inner)


def routes():
    with TemporaryDirectory() as store:
        document = create_app(Settings(store=store, no_auth=True)).openapi()
    yield "# Route reference"
    yield "A site's token is held to [what a site can see](../operations.md#what-a-site-can-see)."
    for route in (route for topic in app.TOPICS for route in topic.router.routes):
        (method,), path = route.methods, f"/v1{route.path_format}"
        operation = document["paths"][path][method.lower()]
        yield f"## {method} {path}"
        yield operation.get("description", "")
        yield f"Roles: {', '.join(sorted(roles(route.dependant)))}."
        query = [each for each in operation.get("parameters", []) if each["in"] != "path"]
        yield fields("Parameter", {each["name"]: each["schema"] for each in query})
        body = operation.get("requestBody", {})
        yield body.get("description", "")
        schema = body.get("content", {}).get("application/json", {}).get("schema", {})
        choices = schema.get("oneOf") or schema.get("anyOf") or [schema]
        for name in (each["$ref"].rpartition("/")[2] for each in choices if "$ref" in each):
            yield fields(f"Field of {name}", document["components"]["schemas"][name]["properties"])


def roles(dependant):
    """Return the roles that pass every check on the way to a route."""
    allowed = inspect.getclosurevars(dependant.call).nonlocals.get("roles")
    inner = (roles(each) for each in dependant.dependencies if inspect.isfunction(each.call))
    return set(allowed or ("admin", "reader", "site")).intersection(*inner)


def fields(title, schemas):
    rows = [
        [f"`{name}`", schema.get("description", ""), schema.get("default", "")]
        for name, schema in schemas.items()
    ]
    return table([title, "Meaning", "Default"], rows)


if __name__ == "__main__":
    main()
