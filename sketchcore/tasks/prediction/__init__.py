"""What the tasks that predict share.

- `supervised`, `predictors` and `labels`: from rows to examples, and to predictions.
- `linear`, `terms` and `solvers`: the one linear model of `linear`, `classifier` and `glm`.
- `formulas` and `notation`: a GLM's terms as data, and as users write them.
- `losses`: each loss, with its derivatives.
"""
