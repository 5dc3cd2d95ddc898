"""Tells what a build makes, and can make again, from what people wrote."""

# ruff: noqa: SIM905

import fnmatch
import functools
import os
import re
import time

from ._ignored import Ignored

_FOLDERS = frozenset(
    """
    node_modules bower_components dist .next .nuxt .output .svelte-kit .astro .angular .turbo
    .parcel-cache .vite .docusaurus .expo .nx .nyc_output .sass-cache .pnpm-store
    storybook-static playwright-report test-results .cache .tmp __pycache__ __pypackages__ .venv
    venv .tox .nox .eggs .pytest_cache .mypy_cache .ruff_cache .hypothesis .pytype .pyre
    .ipynb_checkpoints htmlcov wheelhouse build _build .build target .gradle .kotlin .cxx .bloop
    .metals CMakeFiles builddir autom4te.cache .ccache DerivedData Pods .dart_tool .stack-work
    dist-newstyle .zig-cache zig-cache zig-out elm-stuff .elixir_ls _site .jekyll-cache
    .terraform .serverless .aws-sam cdk.out TestResults
    """.split()
)
_FILES = frozenset(
    """
    .DS_Store Thumbs.db .coverage coverage.xml lcov.info .eslintcache CMakeCache.txt a.out
    """.split()
)
_ENDINGS = tuple(
    """
    .pyc .pyo .egg-info .dist-info .whl .o .obj .a .so .dylib .class .beam .hi .rlib .gcda .gcno
    .dSYM .tsbuildinfo .js.map .css.map .log .tmp .bak .orig .rej .swp ~
    """.split()
)
_BEGINNINGS = ("cmake-build-", "bazel-", ".coverage.", ".venv")
# People also keep their own work under these names.
_IF_IGNORED = frozenset(
    """
    out output outputs bin obj lib es esm cjs tmp temp cache caches log logs vendor deps env gen
    generated coverage cover public site www pkg release Release debug Debug artifacts reports
    """.split()
)
_SUGGESTS_OUTPUT = re.compile(
    r"(?<![a-z])(build|dist|out(put)?|te?mp|scratch|cache|results|reports?|coverage|v?env)(?![a-z])"
)
_MARKERS = ("CACHEDIR.TAG", "pyvenv.cfg", "CMakeCache.txt")
_SECONDS_REMEMBERED = 2


def is_build_output(project: str, path: str) -> bool:
    """`path` is relative to the project."""
    folder, _, name = path.rpartition("/")
    now = int(time.monotonic() / _SECONDS_REMEMBERED)
    if path == "." or f"{path}/".startswith(".git/"):
        return False
    if (folder and _is_in_output(project, folder, now)) or has_output_name(name):
        return True
    # Most paths are of files, and a name with a dot is not worth a look at the disk.
    return (name in _IF_IGNORED or "." not in name[1:]) and _is_marked(project, path, now)


def has_output_name(name: str) -> bool:
    known = name in _FOLDERS or name in _FILES
    return known or name.endswith(_ENDINGS) or name.startswith(_BEGINNINGS)


def could_name_output(glob: str) -> bool:
    return glob in _IF_IGNORED or any(fnmatch.fnmatchcase(f"a{end}", glob) for end in _ENDINGS)


@functools.lru_cache(4096)
def _is_in_output(project: str, folder: str, now: int) -> bool:
    return is_build_output(project, folder) or _is_marked(project, folder, now)


def _is_marked(project: str, path: str, now: int) -> bool:
    folder, name = f"{project}/{path}", path.rpartition("/")[2]
    is_usual = name in _IF_IGNORED or _SUGGESTS_OUTPUT.search(name)
    if not os.path.isdir(folder):
        return bool(is_usual) and not os.path.lexists(folder)
    if is_usual and _ignored(now).has(folder, True):
        return True
    return any(os.path.exists(f"{folder}/{each}") for each in _MARKERS)


@functools.lru_cache(1)
def _ignored(now: int) -> Ignored:
    return Ignored()
