"""A real PostgreSQL server on loopback. Import `postgresql` into a test module to use it."""

import os
import shutil
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.s3 import free_ports

PASSWORD = "dummy-secret"


@pytest.fixture(scope="session")
def postgresql():
    """Start a server, and give the URL of its database, with the password."""
    if shutil.which("initdb") is None:
        pytest.skip("PostgreSQL (`initdb`) is not on PATH")
    user = "nobody" if os.geteuid() == 0 else None  # It refuses to run as root.
    (port,) = free_ports(1)
    with tempfile.TemporaryDirectory(prefix="postgresql-") as folder:

        def run(*command):
            subprocess.run(command, cwd=folder, user=user, check=True, stdout=subprocess.DEVNULL)

        Path(folder, "password").write_text(PASSWORD)
        if user:
            for path in (folder, Path(folder, "password")):
                shutil.chown(path, user)
        run("initdb", "-NU", "tests", "-A", "scram-sha-256", "--pwfile=password", "-EUTF8", "data")
        settings = f"-F -h 127.0.0.1 -p {port} -k ''"
        run("pg_ctl", "-D", "data", "-l", "log", "-o", settings, "start")
        try:
            yield f"postgresql://tests:{PASSWORD}@127.0.0.1:{port}/postgres"
        finally:
            run("pg_ctl", "-D", "data", "-m", "immediate", "stop")
