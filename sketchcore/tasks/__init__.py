"""Models fitted from a sketch. Each task has a file with its options, model and `fit`.

- `registry` lists the tasks. `fitting` has `decode`, `sweep` and `risk`, and `coresets` the
  synthetic rows.
- `model`, `centres`, `prediction` and `trees` hold what several tasks share.
"""

import lazy_loader

# It fills `TASKS`, in which `Model.from_dict` looks a task up.
import sketchcore.tasks.registry  # noqa: F401

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
