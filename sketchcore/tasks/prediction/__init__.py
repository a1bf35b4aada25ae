"""What the tasks that predict share.

- `supervised`, `predictors` and `labels`: from rows to examples, and to predictions.
- `linear`, `terms` and `solvers`: the one linear model of `linear`, `classifier` and `glm`.
- `losses`: each loss, with its derivatives.
"""
