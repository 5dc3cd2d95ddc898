"""Fuzz tests of the editor for JSON with comments."""

import contextlib
import json

from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost_clients import _jsonc

GAPS = st.sampled_from(["", "", " ", "\n", "\r\n\t", '// ¶ "}, /*\n', "/* ¶ ,]// */"])
TEXT = st.text('ab"\\/*,}\n é', max_size=5)
VALUES = st.recursive(
    st.none() | st.integers() | TEXT,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(TEXT, inner, max_size=2),
    max_leaves=4,
)
OBJECTS = st.dictionaries(TEXT, VALUES, max_size=2)


def spell(value, draw):
    """The value as JSON, with comments, odd spacing and trailing commas all through it."""
    if isinstance(value, dict):
        pairs = draw(st.permutations(list(value.items())))
        items, ends = [f"{spell(k, draw)}:{spell(v, draw)}" for k, v in pairs], "{}"
    elif isinstance(value, list):
        items, ends = [spell(item, draw) for item in value], "[]"
    else:
        return draw(GAPS) + json.dumps(value) + draw(GAPS)
    comma = "," if items and draw(st.booleans()) else ""
    return draw(GAPS) + ends[0] + ",".join(items) + comma + draw(GAPS) + ends[1] + draw(GAPS)


@settings(max_examples=200)
@given(OBJECTS, OBJECTS, VALUES, st.data())
def test_an_edit_changes_one_value_and_loses_no_comment(outer, servers, value, data):
    document = {**outer, "servers": servers}
    text = spell(document, data.draw)
    assert _jsonc.loads(text) == document
    added = _jsonc.put(text, ["servers", "new"], value)
    assert _jsonc.loads(added) == {**outer, "servers": {**servers, "new": value}}
    removed = _jsonc.remove(added, ["servers", "new"])
    assert _jsonc.loads(removed) == document
    assert text.count("¶") == added.count("¶") == removed.count("¶")
    for key in servers:
        rest = {name: item for name, item in servers.items() if name != key}
        shorter = _jsonc.remove(text, ["servers", key])
        assert _jsonc.loads(shorter) == {**outer, "servers": rest}
        assert shorter.count("¶") == text.count("¶")


@given(st.lists(VALUES, max_size=3), VALUES, st.data())
def test_an_item_is_inserted_and_removed_with_no_comment_lost(items, value, data):
    text, index = spell({"a": items}, data.draw), data.draw(st.integers(0, len(items)))
    added = _jsonc.put(text, ["a", index], value)
    assert _jsonc.loads(added) == {"a": [*items[:index], value, *items[index:]]}
    removed = _jsonc.remove(added, ["a", index])
    assert _jsonc.loads(removed) == {"a": items}
    assert text.count("¶") == added.count("¶") == removed.count("¶")


@given(OBJECTS, OBJECTS)
def test_plain_json_stays_plain(outer, servers):
    text = json.dumps({**outer, "servers": servers}, indent=4)
    added = _jsonc.put(text, ["servers", "new"], {"a": [1]})
    assert added == json.dumps({**outer, "servers": {**servers, "new": {"a": [1]}}}, indent=4)
    assert _jsonc.remove(added, ["servers", "new"]) == text


@given(st.text('{}[]",:/*\\\n 1', max_size=20))
def test_any_text_loads_or_raises_value_error(text):
    with contextlib.suppress(ValueError):
        if isinstance(data := _jsonc.loads(text), dict):
            assert _jsonc.loads(_jsonc.put(text, ["k"], 1)) == {**data, "k": 1}
