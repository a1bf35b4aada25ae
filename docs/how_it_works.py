"""Draw how-it-works.png from a real sketch: python docs/how_it_works.py"""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

import sketchcore as sc

rng = np.random.default_rng(0)
km = np.concatenate([rng.gamma(4, 0.8, 30_000), rng.normal(18, 1.5, 6000)])
fare = np.where(km > 15, 52, np.maximum(8, 3 + 2.6 * km + rng.normal(0, 2.5, len(km))))
rows = pd.DataFrame({"km": km, "fare": fare})
spec = sc.Spec.from_data(rows)
sketch = sc.sketch(rows, spec)

figure, axes = plt.subplots(1, 4, figsize=(13, 3.3), layout="constrained")
for place, title, points in [
    (0, "1. The rows, read once", rows.sample(3000, random_state=0)),
    (3, "3. The decoded coreset", sc.coreset(sketch).sample(3000)),
]:
    axes[place].scatter(points.km, points.fare, s=4, alpha=0.4, linewidths=0, c=f"C{place}")
    axes[place].set(title=title, xlabel="km", ylabel="fare", xlim=(0, 24), ylim=(0, 58))
axes[1].plot(sketch.features.real[::8], linewidth=0.7)
axes[1].set(title="2a. The sketch: features", xlabel="wave", ylabel="mean over the rows")
table = spec.binning.table(sketch.pooled.crosstabs, 1, 0)[:-1, :-1]
axes[2].imshow(np.sqrt(table), origin="lower", cmap="Blues", aspect="auto")
axes[2].set(title="2b. The sketch: a cross-tab", xlabel="bin of km", ylabel="bin of fare")
figure.savefig(Path(__file__).with_name("how-it-works.png"), dpi=90)
