"""What the fuzzers in `tests/fuzz` share.

They are seeded, and try few inputs. `FUZZ_EXAMPLES=20000 pytest tests/fuzz` gives each that many.
"""

import contextlib
import copy
import os

import pytest
from anyio.from_thread import start_blocking_portal
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

ODD_TEXT = st.sampled_from(
    [
        "",
        " ",
        "x",
        "/",
        "..",
        "~",
        "é",
        "\0",
        "\n",
        "\ud800",
        "\ufdd0",
        "{",
        "[]",
        "file:",
        "a" * 5000,
    ]
)
ODD_VALUES = st.recursive(
    st.sampled_from([None, True, False, 0, -1, 1.5, 2**70, float("inf")]) | ODD_TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(ODD_TEXT, inner, max_size=2),
    max_leaves=3,
)
_PHASES = [Phase.explicit, Phase.generate, Phase.shrink]


def fuzz(examples, **strategies):
    """As `given`, with this many inputs unless FUZZ_EXAMPLES asks for a long run."""
    long_run = os.environ.get("FUZZ_EXAMPLES")

    def decorate(test):
        limits = settings(max_examples=int(long_run or examples), phases=_PHASES)
        test = limits(given(**strategies)(test))
        return pytest.mark.timeout(0)(test) if long_run else test

    return decorate


@contextlib.contextmanager
def running(host):
    """Keeps one host for all inputs. Gives a function that awaits a call on its loop."""
    with start_blocking_portal() as portal, portal.wrap_async_context_manager(host):
        yield portal.call


def places_in(value, path=()):
    """The path of each member and item, at any depth."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield (*path, key)
            yield from places_in(value[key], (*path, key))


def mutated(draw, value, *, keep=(), keys=ODD_TEXT, values=ODD_VALUES):
    """A copy of a JSON value with a few parts dropped, replaced, wrapped or added.

    Nothing at, above or below a path in `keep` is changed.
    """
    value = copy.deepcopy(value)
    for _ in range(draw(st.integers(1, 3))):
        if not (places := list(places_in(value))):
            break
        *parents, last = draw(st.sampled_from(places))
        holder = value
        for key in parents:
            holder = holder[key]
        how = draw(st.sampled_from(["drop", "replace", "replace", "wrap", "add"]))
        if how == "add" and isinstance(holder, dict):
            last = draw(keys)
        path = (*parents, last)
        if any(path[: len(kept)] == kept[: len(path)] for kept in keep):
            continue
        if how == "drop":
            del holder[last]
        else:
            holder[last] = [holder[last]] if how == "wrap" else copy.deepcopy(draw(values))
    return value


def spliced(draw, text, pieces):
    """Text or bytes with a few of these pieces put in, and a few short runs cut out."""
    for _ in range(draw(st.integers(1, 3))):
        at, cut = draw(st.integers(0, len(text))), draw(st.sampled_from([0, 0, 1, 2, 8]))
        text = text[:at] + draw(st.sampled_from([text[:0], *pieces])) + text[at + cut :]
    return text
