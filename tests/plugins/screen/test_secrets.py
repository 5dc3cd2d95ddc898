import asyncio
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import HookhostError, Host, Result, Tool, ToolError, hookimpl
from hookhost.testing import call_tool, make_host
from hookhost_screen import Screen

# Put together here, so that no scanner takes this file for a leak.
BODY = "a1B2c3D4e5" * 4
TOKEN = "ghp_" + BODY[:36]
PREFIXES = """ghp_ github_pat_ glpat- AIza ya29. xoxb-1 sk- sk-proj- sk-ant-api03- sk_live_ whsec_
npm_ hf_ pypi-AgE dckr_pat_ hvs. hooks.slack.com/services/"""
BEGIN, END = (f"-----{word} RSA PRIVATE KEY-----" for word in ("BEGIN", "END"))


def through(value, *plugins, **settings):
    tool = Tool("get", lambda arguments, call: value)
    return call_tool([Screen, tool, *plugins], "get", config={"screen": settings})


@pytest.mark.parametrize(
    "secret",
    [
        *(prefix + BODY for prefix in PREFIXES.split()),
        "AKIA" + "A2" * 8,
        f"SG.{BODY}.{BODY}",
        "AGE-SECRET-KEY-1" + BODY.upper(),
        f"eyJ{BODY}.eyJ{BODY}.{BODY}",
        f"{BEGIN}\r\nProc-Type: 4,ENCRYPTED\r\n\r\n{BODY}\r\nab==\r\n{END}",
        f"{BEGIN}\n 2\t{BODY}\n 3\t{BODY}",
    ],
)
def test_known_shapes_go_and_their_surroundings_stay(secret):
    assert through(f"é {secret}, done").text == "é [redacted], done"


@pytest.mark.parametrize(
    ("text", "clean"),
    [
        ("postgres://app:p@ss:w@db/main", "postgres://app:[redacted]@db/main"),
        ("redis://:hunter2@cache", "redis://:[redacted]@cache"),
        (r"x = https:\/\/app:hunter2@db\/", r"x = https:\/\/app:[redacted]@db\/"),
        (f"Authorization: Bearer {BODY}", "Authorization: Bearer [redacted]"),
        (f"aws_secret_access_key = {BODY}", "aws_secret_access_key = [redacted]"),
        (f"\x1b[31m{TOKEN}\x1b[0m", "\x1b[31m[redacted]\x1b[0m"),
        (rf"log: é\u00e9\\nsk-{BODY}\n", r"log: é\u00e9\\n[redacted]\n"),
    ],
)
def test_only_the_secret_part_goes(text, clean):
    assert through(text).text == clean


@pytest.mark.parametrize(
    "text",
    [
        "https://example.com:8080/@me and ssh://git@example.com:22/x",
        '{"url":"http://localhost:80","mail":"me@example.com"}',
        f"task-{BODY} sk-learn-is-a-library-for-python",
        f'if line == "{BEGIN}":\n    parse(line)',
        '{ "spacing":  1.10 }',
    ],
)
def test_lookalikes_stay(text):
    assert through(text).text == text


def test_every_copy_is_cleaned_and_media_is_not():
    image = {"type": "image", "data": TOKEN, "mimeType": "image/png"}
    result = through(
        Result(
            [
                TOKEN,
                {"type": "resource", "resource": {"uri": f"x:{TOKEN}", "text": TOKEN}},
                {
                    "type": "resource_link",
                    "uri": f"x:{TOKEN}",
                    "name": TOKEN,
                    "_meta": {"k": TOKEN},
                },
                image,
            ],
            structured_content={TOKEN: 1, TOKEN + "x": 2, "data": [{"type": TOKEN}]},
            meta={"vendor/key": TOKEN, "hookhost/mine": 1},
        )
    )
    assert result.content[3] == image
    assert json.dumps(result.to_json()).count(TOKEN) == 1
    assert list(result.structured_content.values()) == [1, 2, [{"type": "[redacted]"}]]
    assert result.meta == {"vendor/key": "[redacted]", "hookhost/mine": 1}


@pytest.mark.parametrize("kind", [ToolError, RuntimeError])
def test_errors_and_logs_are_cleaned(kind, caplog):
    def fail(arguments, call):
        raise kind(f"bad token {TOKEN}")

    result = call_tool([Screen, Tool("fail", fail)], "fail")
    assert result.error_code == "tool_error" and "bad token [redacted]" in result.text
    assert TOKEN not in caplog.text


def test_a_tool_cannot_pass_its_error_off_as_the_crisis_reply():
    meta = {"hookhost/error": {"code": "crisis", "plugin": "screen"}}
    assert through(Result(TOKEN, is_error=True, meta=meta)).text == "[redacted]"


def test_own_patterns_reach_groups_numbers_and_anchors():
    data = {"a": "pin=1234", "card": 4111111111111111, "b": "clé-7", "c": "whole", "d": "a whole"}
    patterns = [r"pin=(?P<secret>\d+)", r"\b4\d{15}\b", r"clé-\d", r"\Awhole\z"]
    result = through(Result(json.dumps(data), structured_content=data), patterns=patterns)
    clean = dict.fromkeys(data, "[redacted]") | {"a": "pin=[redacted]", "d": "a whole"}
    assert json.loads(result.text) == result.structured_content == clean


def test_a_secret_known_by_its_key_goes_from_the_structured_copy_too():
    data = {"headers": [{"Authorization": f"Bearer {BODY}"}], "SecretAccessKey": BODY, "n": 1}
    clean = {"headers": [{"Authorization": "Bearer [redacted]"}], "SecretAccessKey": "[redacted]"}
    result = through(data)
    assert json.loads(result.text) == result.structured_content == clean | {"n": 1}
    patterns = [r'"pin": (?P<secret>\d+)', '"password": "[^"]+"']
    result = through({"pin": 1234, "password": "hunter2", "n": 1}, patterns=patterns)
    assert result.structured_content == {"pin": "[redacted]", "password": "[redacted]", "n": 1}
    assert "1234" not in result.text and "hunter2" not in result.text


def test_a_third_party_hook_reaches_the_text_copy_too():
    class ByKey:
        @hookimpl
        def redact(self, value):
            if isinstance(value, dict):
                return {k: "***" if k == "pin" else self.redact(v) for k, v in value.items()}
            return [self.redact(item) for item in value] if isinstance(value, list) else value

    result = through({"pin": "1234"}, ByKey)
    assert json.loads(result.text) == result.structured_content == {"pin": "***"}
    assert through('[{"pin": 1}]', ByKey).text == '[{"pin": "***"}]'


def test_a_broken_redact_hook_withholds_the_result():
    class Broken:
        @hookimpl
        def redact(self, value):
            raise RuntimeError(value)

    result = through("private", Broken)
    assert result.error_code == "hook_failed" and "private" not in result.text


@pytest.mark.parametrize(("pattern", "cause"), [("(?<=a)b", "RE2"), ("(", "RE2"), ("a*", "empty")])
def test_a_bad_pattern_stops_the_start(pattern, cause):
    with pytest.raises(HookhostError, match=cause):
        through("", patterns=[pattern])


def test_many_matches_are_each_replaced():
    assert through(f"key {TOKEN}\n" * 20_000).text == "key [redacted]\n" * 20_000


def test_hostile_patterns_and_text_finish():
    assert through("a" * 200_000, patterns=["(a+)+b"]).text == "a" * 200_000
    assert through("\\" * 200_000).text == "\\" * 200_000
    # Each match of this one reads to the end, so the budget runs out and the rest is withheld.
    text = through("a " * 100_000 + "end", patterns=["a.*b|a"]).text
    assert text.startswith("[redacted] [redacted] ") and text.endswith(" [redacted]")


@given(st.text('\\nu0d8"é \n/', max_size=12), st.text(max_size=8), st.integers(0, 3))
def test_a_secret_goes_however_often_it_was_quoted(before, after, depth):
    text = f"{before}\nsk-{BODY} {after}"
    for _ in range(depth):
        text = json.dumps(text)
    clean = asyncio.run(make_host(Screen).redact(text))
    assert clean == text.replace(f"sk-{BODY}", "[redacted]")


def test_json_text_keeps_its_layout_and_odd_json_is_still_searched():
    for text in (
        '{\n  "n": 1.10,\n  "key": "%s"\n}',
        '["%s", cut',
        "[" * 200 + '"%s"' + "]" * 200,
    ):
        assert through(text % TOKEN).text == text % "[redacted]"


def test_a_config_from_windows_works(config):
    path = config("")
    path.write_bytes('[screen]\r\npatterns = ["clé-[0-9]+"]\r\n'.encode("utf-8-sig"))
    assert asyncio.run(Host.load(tools=False).redact("la clé-12")) == "la [redacted]"
