"""Where a command's input comes from, and where its output goes."""

import os

from ._expansion import Expander
from ._ledger import Ledger, absolute
from ._state import Streams
from ._syntax import Redirection
from ._values import MAYBE, SELECTION, UNKNOWN, is_known


def redirect(
    ledger: Ledger, redirections: tuple[Redirection, ...], expander: Expander, streams: Streams
) -> tuple[Streams, list[tuple[str, bool]]]:
    """The streams that a command gets, and the files that its output goes to or is added to."""
    files = []
    for each in redirections:
        if each.operator == "<<<":
            streams = Streams(streams.output, expander.text(each.target) + "\n")
            continue
        for target in expander.fields([each.target]):
            path = absolute(target, expander.state.cwd)
            if each.operator.endswith("&") and target.rstrip("-").isdecimal():
                if each.descriptor == "1" or (not each.descriptor and each.operator == ">&"):
                    streams = streams._replace(output=[]) if target == "2" else streams
                elif each.operator == "<&" or each.descriptor == "0":
                    streams = Streams(streams.output, UNKNOWN, True)
            elif each.operator.startswith("<"):
                for kind in ("read", "write") if each.operator == "<>" else ("read",):
                    ledger.path(kind, path)
                text = "" if path == "/dev/null" else ledger.content(path)
                streams = Streams(streams.output, UNKNOWN if text is None else text)
            else:
                ledger.path("write", path, replaces=not each.operator.endswith(">>"))
                if each.descriptor in ("", "1"):
                    files.append((path, each.operator.endswith(">>")))
                    streams = streams._replace(output=[])
    return streams, files


def empties_input(files: list[tuple[str, bool]], read: frozenset[str]) -> bool:
    """As in `sort a > a`: the shell empties the file before the program can read it."""
    replaced = (os.path.normpath(path) for path, append in files if not append)
    return any(path in read and os.path.isfile(path) for path in replaced)


def store(ledger: Ledger, files: list[tuple[str, bool]], streams: Streams) -> None:
    for path, append in files:
        if is_known(path) and path != "/dev/null":
            ledger.store(path, printed(streams), append=append)


def printed(streams: Streams) -> str:
    """If several commands printed, not all of them need have run."""
    chunks = list(dict.fromkeys(filter(None, streams.output)))
    text = "".join(chunks)
    return MAYBE + text if len(chunks) > 1 and SELECTION.sub("", text).strip() else text
