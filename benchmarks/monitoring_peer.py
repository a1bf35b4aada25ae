"""NannyML's alerts on the windows that `benchmarks.monitoring` wrote, with its default thresholds.

It runs in an environment of its own: PYTHON benchmarks/monitoring_peer.py WINDOWS.parquet OUT.json
"""

import json
import os
import sys
import warnings

os.environ["NML_DISABLE_USAGE_LOGGING"] = "1"  # It would report each call otherwise.

import nannyml as nml
import pandas as pd


def alerts(reference, windows):
    """Return, by window, the columns with an alert, "(rows)" and "(multivariate)"."""
    columns = [name for name in windows if name not in ("window", "time", "stream", "reference")]
    categories = [name for name in columns if windows[name].dtype == object]
    timing = {"timestamp_column_name": "time", "chunk_period": "D"}
    calculators = [
        (None, nml.UnivariateDriftCalculator(columns, treat_as_categorical=categories, **timing)),
        (None, nml.MissingValuesCalculator(columns, **timing)),
        (None, nml.UnseenValuesCalculator(categories, **timing)),
        ("(rows)", nml.SummaryStatsRowCountCalculator(**timing)),
        ("(multivariate)", nml.DataReconstructionDriftCalculator(columns, **timing)),
    ]
    numbers = sorted(windows.window.unique().tolist())
    found = {number: set() for number in numbers}
    for title, calculator in calculators:
        result = calculator.fit(reference.copy()).calculate(windows.copy())
        table = result.filter(period="analysis").to_df()
        for key in (key for key in table if key[-1] == "alert"):
            for number, alert in zip(numbers, table[key], strict=True):
                if alert is True or alert == 1:
                    found[number].add(title or key[0])
    return {number: sorted(names) for number, names in found.items()}


def main():
    warnings.simplefilter("ignore")
    rows = pd.read_parquet(sys.argv[1])
    rows["time"] = pd.Timestamp("2000-01-01") + pd.to_timedelta(rows.window, unit="D")
    found = {}
    for _, stream in rows.groupby("stream"):
        sides = (stream[stream.reference == side].reset_index(drop=True) for side in (True, False))
        found |= alerts(*sides)
    with open(sys.argv[2], "w") as file:  # noqa: PTH123
        json.dump(found, file)


if __name__ == "__main__":
    main()
