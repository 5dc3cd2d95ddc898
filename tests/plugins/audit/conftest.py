import os
import shutil
import subprocess
from pathlib import Path

import pytest

from support import ROOT, need


@pytest.fixture(scope="session")
def verify_go(tmp_path_factory):
    """The Go example, built."""
    library, folder = Path("/usr/share/gocode"), tmp_path_factory.mktemp("go")
    found = shutil.which("go") and (library / "src/golang.org/x/mod/sumdb").is_dir()
    need(found, "Go and golang.org/x/mod (Debian: golang-go, golang-golang-x-mod-dev)")
    env = {"GOCACHE": str(folder / "cache")} if "HOME" not in os.environ else {}
    env |= {**os.environ, "GO111MODULE": "off", "GOPATH": str(library), "GOFLAGS": ""}
    build = ["go", "build", "-o", folder / "verify-go"]
    subprocess.run(build, cwd=ROOT / "examples/verify-go", env=env, check=True)
    return folder / "verify-go"
