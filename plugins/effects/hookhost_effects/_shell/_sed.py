"""The files and commands that a `sed` script names."""

import re

from ._options import Invocation

_ADDRESS = r"(?:[\d$,~+! ]|/(?:[^/\\\n]|\\.)*+/)*+"
_SUBSTITUTION = r"s(?P<sign>[^\w\s])(?:(?:(?!(?P=sign))[^\\]|\\.)*+(?P=sign)){2}[gpiI\d]*+"
# One command, from where the last one ended. `a`, `i` and `c` take the rest of their lines as text.
_COMMAND = re.compile(
    rf"[\s;{{}}]*+{_ADDRESS}[\s{{]*+(?:(?:{_SUBSTITUTION})?+"
    r"(?:(?P<letter>[rRwWe]) *+(?P<rest>[^\n]++)|[aic](?:[^\n\\]|\\.)*+|[^;\n]*+))",
    re.DOTALL,
)
_ROLES = {"r": "read", "w": "write", "e": "shell"}


def refine(call: Invocation) -> None:
    if call.entry not in ("sed", "gsed"):
        return
    scripts = [value for name, value in call.options if name in ("-e", "--expression")]
    if not scripts and call.has("-i") and call.operands[:1] == [""] and call.operands[1:]:
        # BSD's `-i ''`, after which comes the script.
        call.roles = [pair for pair in call.roles if pair != ("edit", call.operands[1])]
        del call.operands[0]
    for script in scripts or call.operands[: not call.has("-f --file")]:
        for found in _COMMAND.finditer(script):
            if found["letter"]:
                call.roles.append((_ROLES[found["letter"].lower()], found["rest"]))
