"""Real text for redaction.py: pinned public packages, fetched with pip, npm and micromamba."""

import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

# `wheel` and `sdist` come from PyPI, where only an sdist has the docs, tests and lock files.
CORPORA = {
    "tuning": """
        sdist:django==5.2.20 sdist:flask==3.1.3 sdist:requests==2.34.2 sdist:httpx==0.29.0
        sdist:fastapi==0.168.5 wheel:sqlalchemy==2.1.10 wheel:ansible-core==2.19.15
        wheel:openai==3.76.1 wheel:statsmodels==0.15.0 wheel:vega-datasets==0.9.0
        npm:npm@10.9.2 npm:webpack@5.97.1 npm:axios@1.7.9 npm:mongoose@8.9.2
        npm:firebase-tools@13.29.1 npm:swagger-ui-dist@5.18.2 npm:aws-sdk@2.1692.0
        conda:ruby=4.0.6 conda:rust-src=1.96.0
    """,
    "held-out": """
        sdist:werkzeug==3.1.9 sdist:scrapy==2.19.0 sdist:sphinx==9.0.4 sdist:pydantic==2.14.4
        wheel:celery==5.7.0 wheel:scikit-learn==1.6.0 wheel:kubernetes==31.0.0
        wheel:jupyterlab==4.3.4 wheel:huggingface-hub==0.27.0 wheel:plotnine==0.14.4
        npm:eslint@9.17.0 npm:netlify-cli@17.38.1 npm:sequelize@6.37.5 npm:stripe@17.5.0
        npm:@angular/cli@19.0.6 npm:next-auth@4.24.11 npm:bootstrap@5.3.3
        conda:go=1.26.3 conda:perl=5.44.0
    """,
}
MAX_FILE = 2 * 2**20


def fetch(package: str, cache: Path) -> Path:
    """The folder of an unpacked package. It is downloaded once."""
    kind, _, name = package.partition(":")
    folder = cache / package.translate(str.maketrans(":/", "--"))
    if folder.exists():
        return folder
    cache.mkdir(parents=True, exist_ok=True)
    print(f"Fetching {package}", file=sys.stderr)
    with tempfile.TemporaryDirectory(dir=cache) as scratch:
        unpacked = Path(scratch, "unpacked")
        pip = [sys.executable, "-m", "pip", "download", "-q", "--no-deps"]
        conda = ["micromamba", "create", "-qy", "--no-deps", "-c", "conda-forge"]
        command = {
            "wheel": [*pip, "--only-binary", ":all:", name],
            "sdist": [*pip, "--no-binary", name.partition("=")[0], name],
            "npm": ["npm", "pack", "--silent", name],
            "conda": [*conda, "-p", unpacked, name],
        }[kind]
        subprocess.run(command, cwd=scratch, check=True, stdout=subprocess.DEVNULL)
        if kind == "conda":
            shutil.rmtree(unpacked / "conda-meta")  # About this machine, not from the package.
        elif kind == "wheel":
            shutil.unpack_archive(next(Path(scratch).glob("*.whl")), unpacked, "zip")
        else:
            shutil.unpack_archive(next(Path(scratch).glob("*gz")), unpacked, filter="data")
        unpacked.rename(folder)
    return folder


def texts(folder: Path):
    """The name and text of each UTF-8 file that is neither empty nor over `MAX_FILE`."""
    for path in sorted(folder.rglob("*")):
        if path.is_file() and not path.is_symlink() and 0 < path.stat().st_size <= MAX_FILE:
            try:
                text = path.read_bytes().decode()
            except UnicodeDecodeError:
                continue
            if "\0" not in text:
                yield path.relative_to(folder.parent).as_posix(), text
