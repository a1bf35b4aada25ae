"""Models in other programs' formats, which take a table's own columns.

- `formats` names them. `onnx_models` writes ONNX with the operators of `graph`, and
  `lightgbm_text` writes boosted trees as LightGBM saves them.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
