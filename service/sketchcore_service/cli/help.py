"""Help in panels, as plain text. Typer's boxed help cuts flags short at 80 columns."""

from collections.abc import Iterable
from typing import Any

from typer.core import TyperCommand, TyperGroup


def _write_panels(formatter: Any, lines: Iterable[tuple[str, tuple[str, str] | None]]) -> None:
    panels: dict[str, list[tuple[str, str]]] = {}
    for title, line in lines:
        if line:
            panels.setdefault(title, []).append(line)
    for title, panel in panels.items():
        with formatter.section(title):
            formatter.write_dl(panel)


class PanelledCommand(TyperCommand):
    def format_options(self, ctx: Any, formatter: Any) -> None:
        def title(parameter: Any) -> str:
            usual = f"{parameter.param_type_name.title()}s"
            return getattr(parameter, "rich_help_panel", None) or usual

        parameters = sorted(self.get_params(ctx), key=lambda each: title(each) != "Arguments")
        _write_panels(formatter, ((title(each), each.get_help_record(ctx)) for each in parameters))


class PanelledGroup(TyperGroup):
    def format_commands(self, ctx: Any, formatter: Any) -> None:
        commands: dict[str, Any] = dict(self.commands)
        width = max(map(len, commands))
        lines = {name: (name.ljust(width), each.short_help) for name, each in commands.items()}
        _write_panels(formatter, ((commands[name].rich_help_panel, lines[name]) for name in lines))
