"""What every task shares.

- `problem`: what a task is given. `base`: the `Model` that it returns, and how that scores rows.
- `components`: what PCA, NMF and dictionaries add to it.
- `fields` and `history`: a model's arrays, and its record of being refined.
- `files`, `reports`, `plane` and `pipelines`: a model stored, shown, drawn and exported.
"""
