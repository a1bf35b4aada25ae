"""Models fitted from a sketch. A task's file holds its options, fit, loss and display.

- `base`, `problem` and `plane`: what a task declares, what it is fitted on, and is drawn on.
- `fields` and `history`: a model's arrays, and its record of being refined.
- `registry`: the list of tasks. `fitting`: `decode`, `sweep` and `risk`.
- `clustering`, `supervised`, `regression`, `predictors`, `labels` and `losses`: what tasks share.
- `trees` and `dumps`: our trees, and reading other libraries' into them. `terms`: those of a GLM.
- `coresets` and `pipelines`: synthetic rows, and scikit-learn steps that take raw rows.
"""

import lazy_loader

# It fills `TASKS`, in which `Model.from_dict` looks a task up.
import sketchcore.tasks.registry  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
