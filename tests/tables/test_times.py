import subprocess
import sys


def test_importing_the_time_parser_leaves_pandas_unloaded():
    program = "import sys, sketchcore.tables.times; sys.exit('pandas' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], check=False).returncode == 0
