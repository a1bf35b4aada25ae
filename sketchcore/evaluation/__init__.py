"""A model's risk, from rows or from a sketch. It knows a model only by its declared traits.

- `risks`: what a scorer declares, the `Risk` record, and a block's risk.
- `metrics`: AUC, R² and the like, from sums that add. `scoring`: the pass that gives them.
- `marginals`: a model's coordinates, and their moments in a sketch.
- `intervals`: risks from a sketch, with their intervals.
- `external`: scorers for scikit-learn estimators and loss functions.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
