"""From a decoded model to one of full-data quality, in a few further passes over the rows.

The coreset knows a loss's curvature well, and its gradient only roughly. A pass gives the exact
gradient, as a small sum that sites add (Shamir, Srebro & Zhang, 2014; Jordan, Lee & Yang, 2019).

- `updates`: the sums of one pass, and their file. `passes`: making one from rows.
- `steps`: `refine`, which accepts or shortens the last step, and takes the next. `checks`: whether
  an update is a model's, is a sketch's, and is possible.
- `method`: what a kind of model supplies. `registry` chooses among `centres`, `mixtures`, `newton`,
  `surrogates` and `leaves`, which also grows `probes`. The last three build on `predictors`.
- For rounds, `pooling` makes the vectors that sites add under `masks`, and `levels` fits a model's
  coordinates to the pool's counts. `pooled_scores` adds the sites' metrics.
- `holdout`: the rows that a pass only scores, by which `steps` stops and cuts trees short.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
