from .pictures import Picture, change_picture, picture
from .plots import plot, require_plottable, save_plot

__all__ = ["Picture", "change_picture", "picture", "plot", "require_plottable", "save_plot"]
