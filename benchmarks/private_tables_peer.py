"""Make synthetic rows with dpmm's MST or AIM, for benchmarks.private_tables.

dpmm pins NumPy 1.26, so this runs in another environment: METHOD ROWS.csv MADE.csv
"""

import sys

import pandas as pd
from dpmm.pipelines import AIMPipeline, MSTPipeline

if __name__ == "__main__":
    method, given, made = sys.argv[1:]
    rows = pd.read_csv(given)
    options = {"epsilon": 1, "delta": 1e-6, "disable_processing": True, "n_jobs": 1}
    if method == "AIM":
        pipeline = AIMPipeline(**options, max_model_size=2, gen_kwargs={"n_iters": 200})
    else:
        pipeline = MSTPipeline(**options)
    pipeline.fit(rows, domain={name: int(rows[name].max()) + 1 for name in rows})
    pipeline.generate(len(rows)).to_csv(made, index=False)
