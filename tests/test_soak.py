import importlib.util
import os
import subprocess
import sys

import pytest

from support import ROOT, need

pytestmark = [pytest.mark.slow, pytest.mark.timeout(900)]


def test_a_short_soak_loses_and_leaks_nothing():
    need(sys.platform == "linux" and importlib.util.find_spec("cedarpy"), "Linux and cedarpy")
    command = [
        sys.executable,
        ROOT / "benchmarks/soak.py",
        "--calls",
        "2000",
        "--kills",
        "2",
        "--mistakes",
        "4",
    ]
    env = {**os.environ, "BENCH_HOOKHOST_PYTHON": sys.executable}
    done = subprocess.run(command, env=env, capture_output=True, text=True)
    assert done.returncode == 0 and " 0 records lost" in done.stdout, done.stdout + done.stderr
