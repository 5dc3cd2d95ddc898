"""Builds, installs and commands that must succeed, for the tests of what a user gets."""

import os
import subprocess
import sys

from support import run, run_at_terminal


def sh(*command, cwd):
    # Compiling every dependency would double the time.
    env = {**os.environ, "PIP_COMPILE": "0"}
    done = subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def build_wheel(source, folder):
    sh(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder, cwd=source)
    (wheel,) = folder.glob("*.whl")
    return wheel


def do(*words, status=0):
    done = run(*words)
    assert done.returncode == status, done.stdout + done.stderr
    return done.stdout


def say_yes(*words):
    done = run_at_terminal(*words, typed="y")
    assert done.returncode == 0, done.stdout
