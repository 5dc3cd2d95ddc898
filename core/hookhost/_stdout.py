"""Keeps standard output for the protocol or a command's answer, whatever plugins print."""

import contextlib
import functools
import os
import sys


@functools.cache
def claim_stdout() -> int:
    """Return a private descriptor for the real output. From now on, all else goes to stderr."""
    real = os.dup(1)
    try:
        os.dup2(2, 1)
    except OSError:  # There is no standard error either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), 1)
    # Flushed only now, so that what was printed earlier and is still buffered misses the wire.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    sys.stdout = sys.stderr
    return real


@functools.cache
def claim_stdin() -> int:
    """Return a private descriptor for the real input. Anyone else now reads end of input."""
    real, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return real
