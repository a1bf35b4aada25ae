"""k-means from the sketch of a list column, against scikit-learn on the vectors.

The peer runs Lloyd's method once on all rows, from k-means++ centres chosen on 10,000 of them.
"""

import sys

import numpy as np
import pyarrow as pa
from sklearn.cluster import KMeans, kmeans_plusplus

import sketchcore as sc

ROWS, CHUNK, K = 200_000, 10_000, 20
MOST_RATIO, MOST_BYTES = 1.02, 1_000_000


def clustered(length):
    """Return K clusters, whose centres hold half of the variance."""
    rng = np.random.default_rng(length)
    centres = rng.standard_normal((K, length), np.float32)
    vectors = np.empty((ROWS, length), np.float32)
    for chunk in np.split(vectors, ROWS // CHUNK):
        rng.standard_normal(dtype=np.float32, out=chunk)
        chunk += centres[rng.integers(K, size=CHUNK)]
    return vectors


def measure(length):
    vectors = clustered(length)
    table = pa.table({"v": pa.FixedSizeListArray.from_arrays(vectors.ravel(), length)})
    sketch = sc.sketch(table, sc.Spec.from_data(table, ["v"]))
    loss = sc.risk(table, sc.decode(sketch, "kmeans", k=K)).estimate
    start = kmeans_plusplus(vectors[:CHUNK], K, n_local_trials=20, random_state=0)[0]
    peer = KMeans(K, init=start, n_init=1, copy_x=False).fit(vectors).inertia_ / ROWS
    size = len(sketch.to_bytes())
    print(f"{length} dimensions: {loss:.1f} / {peer:.1f} = {loss / peer:.4f}, {size:,} bytes")
    return loss <= MOST_RATIO * peer and size < MOST_BYTES


if __name__ == "__main__":
    passed = [measure(length) for length in (768, 1536)]
    sys.exit(0 if all(passed) else 1)
