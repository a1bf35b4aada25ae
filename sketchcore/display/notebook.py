"""What a notebook shows for a model."""

from sketchcore.display.tables import model_facts, parameter_table
from sketchcore.notebook import fact_lines, html_card
from sketchcore.tasks import Model


def model_html(model: Model) -> str:
    lines = fact_lines(model_facts(model))
    return html_card(f"Model: {model.task}", lines, [parameter_table(model)], model.warnings)
