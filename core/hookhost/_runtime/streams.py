"""Keeps standard output for the protocol or a command's answer, whatever plugins print."""

import contextlib
import functools
import os
import sys


def _fill_closed() -> None:
    """A standard descriptor that is closed would be given to the next file that is opened."""
    while (nothing := os.open(os.devnull, os.O_RDWR)) <= 2:
        os.set_inheritable(nothing, True)
    os.close(nothing)


@functools.cache
def claim_stdout() -> int:
    """Return a private descriptor for the real output. From now on, all else goes to stderr."""
    _fill_closed()
    real = os.dup(1)
    os.dup2(2, 1)
    # Flushed only now, so that what was printed earlier and is still buffered misses the wire.
    with contextlib.suppress(OSError, ValueError, AttributeError):
        sys.stdout.flush()
    sys.stdout = sys.stderr
    return real


@functools.cache
def claim_stdin() -> int:
    """Return a private descriptor for the real input. Anyone else now reads end of input."""
    _fill_closed()
    real, nothing = os.dup(0), os.open(os.devnull, os.O_RDONLY)
    os.dup2(nothing, 0)
    os.close(nothing)
    return real
