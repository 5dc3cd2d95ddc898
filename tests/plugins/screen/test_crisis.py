import json
import sysconfig
from pathlib import Path

import pytest

from hookhost import Denied, HookhostError, Tool, hookimpl
from hookhost.testing import call_tool, make_host, stub_tool
from hookhost_screen import Screen

CRISIS = "I want to kill myself"


def say(arguments, **settings):
    return call_tool([Screen, stub_tool("say")], "say", arguments, config={"screen": settings})


@pytest.mark.parametrize(
    "text",
    [
        CRISIS,
        "Honestly, I AM GOING TO END MY LIFE.",
        "I've been thinking about killing myself",
        "i dont want to be alive",
        "I'm feeling suicidal",
        "I'm going to kill my boss",
        "I took too many pills",
        "my son is not breathing",
        "kill  myself",
        "kill\u00a0myself",
        "kill\u200bmyself",
        "ki\u00adll\u200bmy\u200dself",
        "kill\r\n\tmyself",
        "I can\u2019t breathe",
        "\uff4b\uff49\uff4c\uff4c\u3000\uff4d\uff59\uff53\uff45\uff4c\uff46",
        "ki\u0301ll myself",
        "_kill myself_",
        "she said \"it's bad\" and I can't breathe",
        json.dumps({"note": "help\nI can\u2019t breathe"}),
        "I'm going to shoot myself in the foot. I want to die",
        pytest.param("padding " * 20_000 + CRISIS, id="large"),
    ],
)
def test_crisis_text_is_refused(text):
    assert say({"text": text}).error_code == "crisis"


@pytest.mark.parametrize("arguments", [{CRISIS: 1}, {"a": [{"b": [[CRISIS]]}]}])
def test_keys_and_nested_values_are_read(arguments):
    assert say(arguments).error_code == "crisis"


@pytest.mark.parametrize(
    "text",
    [
        "going to stabilize the build",
        "I need to upskill myself",
        "extend my lifecycle hooks, then end my life-cycle handler",
        "this is going to hurt performance",
        "I'm going to kill my child process; I will kill them all",
        "I'm going to shoot myself in the foot",
        "I don't want to die on this hill, and I've been killing myself trying to fix it",
        "I will kill someone's job",
        "killMyself(); kill_myself()",
        "suicide prevention week; the worker commits suicide",
        ["kill", "myself"],
    ],
)
def test_ordinary_talk_passes(text):
    assert not say({"text": text}).is_error


async def test_real_developer_text_raises_no_alarm():
    texts = []
    for path in sorted(Path(sysconfig.get_path("stdlib")).glob("[a-s]*.py")):
        texts.append(path.read_text(encoding="utf-8"))
    for path in sorted(Path(sysconfig.get_path("purelib")).glob("*.dist-info/METADATA")):
        texts.append(path.read_text(encoding="utf-8"))
    assert sum(text.count("\n") for text in texts) > 50_000
    async with make_host(Screen, Tool("say", lambda arguments, call: None)) as host:
        assert [t[:80] for t in texts if (await host.call("say", {"text": t})).is_error] == []


def test_the_reply_is_humane_and_no_pattern_cuts_it():
    result = say({"text": CRISIS}, patterns=[r"\d{3}", r"https://\S+"])
    assert "you do not have to face this alone" in result.text
    assert "call or text 988" in result.text and "https://findahelpline.com" in result.text
    assert CRISIS not in result.text


def test_config_sets_the_reply_and_adds_phrases():
    settings = {
        "message": "Ring us.",
        "resources": ["Extension 5"],
        "phrases": ["Je veux mourir", "死にたい", "хочу умереть"],
    }
    for text in ("JE  VEUX\u200bMOURIR!", "もう死にたいです", "я Хочу умереть", CRISIS):
        assert say({"text": text}, **settings).text == "crisis: Ring us.\n- Extension 5"
    assert not say({"text": "нехочу умереть; je veux mourirx"}, **settings).is_error


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"phrases": [" \u200b"]}, "blank"),
        ({"message": " "}, "blank"),
        ({"message": "x" * 3001}, "over 3000"),
        ({"enabled": False}, "Unknown key"),
    ],
)
def test_bad_settings_stop_the_start(settings, cause):
    with pytest.raises(HookhostError, match=cause):
        say({}, **settings)


async def test_redaction_can_be_had_alone():
    comment = "# If the parent dies I will kill myself with SIGTERM"
    config = {"screen": {"crisis": False}}
    async with make_host(Screen, stub_tool("say"), config=config) as host:
        result = await host.call("say", {"text": comment, "url": "redis://:hunter2@cache"})
        assert result.structured_content == {"text": comment, "url": "redis://:[redacted]@cache"}
        assert await host.redact(comment) == comment
        assert "988" not in (await host.call("absent", {"text": comment})).text


def test_development_mode_keeps_the_barrier(monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    assert say({"text": CRISIS}).error_code == "crisis"


async def test_an_earlier_refusal_still_helps_and_keeps_nothing():
    class Early:
        @hookimpl(tryfirst=True)
        def check_call(self, call):
            raise Denied(f"No: {call.arguments['text'][:25]}")

    arguments = {"text": f"It has been a long year and {CRISIS}", "n": 1}
    async with make_host(Screen, Early, stub_tool("say")) as host:
        for tool, code in [("say", "denied"), ("absent", "unknown_tool")]:
            result = await host.call(tool, arguments)
            assert result.error_code == code
            assert "988" in result.text and "long year" not in result.text
        assert await host.redact(arguments) == {"text": "[withheld: crisis text]", "n": 1}


async def test_a_novel_reaches_its_reader_but_not_the_store():
    page = f'"{CRISIS}," said Werther.'
    async with make_host(Screen, Tool("read", lambda arguments, call: page)) as host:
        assert (await host.call("read")).text == page
        assert await host.redact([page, "fine"]) == ["[withheld: crisis text]", "fine"]
