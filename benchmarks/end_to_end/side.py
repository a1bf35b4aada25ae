"""A process of either version, which runs the functions that `Side.process` sends to it."""

import json
import sys
import warnings

PREAMBLE = "import time, numpy as np, pandas as pd, pyarrow as pa, sketchcore as sc"

if __name__ == "__main__":
    exec(PREAMBLE, names := {"kept": {}})
    warnings.simplefilter("ignore", names["sc"].SketchWarning)
    answers, sys.stdout = sys.stdout, sys.stderr
    for line in sys.stdin:
        source, name, arguments = json.loads(line)
        exec(source, names)
        print(json.dumps(names[name](*arguments)), file=answers, flush=True)
