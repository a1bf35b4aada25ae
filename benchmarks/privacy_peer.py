"""Fit one diffprivlib model for benchmarks.privacy, which may run in another environment.

Reads rows, and perhaps labels, from an .npz file; prints the parameters for each epsilon as JSON.
"""

import json
import sys

import numpy as np
from diffprivlib.models import KMeans, LogisticRegression


def fit(given, epsilon):
    rows, (low, high) = given["rows"], given["bounds"]
    if "labels" not in given:
        model = KMeans(int(given["k"]), epsilon=epsilon, bounds=(low, high)).fit(rows)
        return model.cluster_centers_.tolist()
    middle, radius = (low + high) / 2, np.linalg.norm(high - low) / 2
    model = LogisticRegression(epsilon=epsilon, data_norm=1.0, max_iter=1000)
    model.fit((rows - middle) / radius, given["labels"])
    coef = model.coef_[0] / radius
    return [*coef, model.intercept_[0] - coef @ middle]


if __name__ == "__main__":
    with np.load(sys.argv[1]) as stored:
        arrays = dict(stored)
    print(json.dumps([fit(arrays, float(epsilon)) for epsilon in arrays["epsilons"]]))
