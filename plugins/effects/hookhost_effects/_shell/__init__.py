"""What a command line would do.

The line is parsed (`_parser`), and then followed as a shell would follow it (`_interpreter`).
What each program does with its words comes from a table (`_running`, and `_programs` above).
"""

import tempfile

from hookhost import Denied, Effect

from .._programs import Table
from ._interpreter import Interpreter
from ._limits import MAX_DEPTH, MAX_LENGTH, over_limit
from ._state import State
from ._values import RESERVED, UNKNOWN


def effects_of(line: str, cwd: str, home: str, table: Table) -> list[Effect]:
    """The effects, with paths that are absolute but not resolved. Raises `Denied` at a limit."""
    if len(line) > MAX_LENGTH:
        raise over_limit(f"is over {MAX_LENGTH:,} characters long")
    if "\0" in line:
        raise Denied("A command line cannot hold a NUL character. Write it as \\0 for printf.")
    variables = {
        "HOME": home,
        "TMPDIR": tempfile.gettempdir(),
        "XDG_CONFIG_HOME": f"{home}/.config",
        "SHELL": f"{UNKNOWN}/sh",
        "IFS": " \t\n",
    }
    state = State(RESERVED.sub(UNKNOWN, cwd), {name: (text,) for name, text in variables.items()})
    shell = Interpreter(table)
    try:
        shell.line(RESERVED.sub(UNKNOWN, line), state)
    except RecursionError:
        raise over_limit(f"is nested over {MAX_DEPTH} deep") from None
    return shell.ledger.effects
