from .notebook import model_html
from .pictures import Picture, change_picture, picture
from .plots import plot, require_plottable, save_plot
from .tables import model_facts, parameter_table, risk_facts

__all__ = [
    "Picture",
    "change_picture",
    "model_facts",
    "model_html",
    "parameter_table",
    "picture",
    "plot",
    "require_plottable",
    "risk_facts",
    "save_plot",
]
