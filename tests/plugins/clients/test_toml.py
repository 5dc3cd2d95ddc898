"""A fuzz test of the TOML editor."""

import tomllib

from hypothesis import given
from hypothesis import strategies as st

from hookhost_clients import _toml

TABLES = [
    "[s.other]\na = 1 # ¶",
    "# ¶\n[s.ours-too]\na = [\n  [1],\n]",
    "# ¶\n\n[[list]]\na = 1",
    "[z]\n# ¶",
    "[s.ours]\ncommand = 'old'",
    '[ s . "ours" . env ]\nA = "1"',
]


@given(st.lists(st.sampled_from(TABLES), unique=True), st.sampled_from(["\n", "\r\n"]), st.text())
def test_an_edit_changes_one_value_and_loses_no_comment(tables, newline, value):
    text = "\n".join(tables).replace("\n", newline)
    data = tomllib.loads(text)
    servers = data.pop("s", {})
    if (ours := servers.pop("ours", None)) is None:
        edited = _toml.put(text, ["s", "ours"], {"command": value})
    else:
        edited = _toml.put(text, ["s", "ours", "command"], value)
    wanted = {**servers, "ours": {**(ours or {}), "command": value}}
    assert tomllib.loads(edited) == {**data, "s": wanted}
    removed = _toml.remove(edited, ["s", "ours"])
    assert {"s": {}} | tomllib.loads(removed) == {**data, "s": servers}
    assert removed.count("¶") == text.count("¶")
