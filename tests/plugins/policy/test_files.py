"""Policy files: their faults, their changes, and a host that cannot evaluate them."""

import contextlib
import sys
import time

import pytest
from hypothesis import given
from hypothesis import strategies as st

from hookhost import HookhostError, hookimpl
from support.policies import ALL, forbid, permit

HEAD = '// A comment; with "half a string\n' + ALL + "forbid (principal, action, resource)\n"


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (
            HEAD + 'when {\n  "é;\n//" == "" &&\n  1 + == 2\n};\n' + ALL,
            "line 7: unexpected token `==`",
        ),
        (HEAD + "when { true }\n\n" + ALL, "line 6: unexpected token `@`"),
        (HEAD + "when { true }\n// The end.\n", "line 4: unexpected end"),
        (HEAD + "when {\n true &&\n nothing(1)\n};", "line 6: `nothing` is not a valid function"),
        (HEAD + "when {\n “a” == 1\n};", "line 5: invalid token"),
        (ALL + "forbid (principal == ?principal, action, resource);", "line 2: a template"),
        (ALL + permit("true", "@aproval"), "line 2: .*write @approval"),
        (ALL + permit("true", "@requires_approval"), "write @approval"),
        (ALL + "\n" + ALL, "line 3: .*line 1 is also named 'all'"),
        (permit("true", f'@id("{"a" * 101}")'), "100 characters"),
        (forbid('resource == Tool::"git_*"'), "takes no wildcard"),
        (ALL + forbid("(" * 5000 + "true" + ")" * 5000), "line 2: .*too deeply"),
        (ALL + forbid("true || " * 50_000 + "true"), "line 2: .*too deeply"),
        (ALL.encode() + "// é".encode("cp1252"), "line 2, is not UTF-8"),
        (" \n", "is empty"),
        ("//" + "a" * 2**20, "at most 1 MiB"),
    ],
    ids=range(16),
)
def test_a_fault_stops_the_start_with_its_file_and_line(governed, text, message):
    with pytest.raises(HookhostError, match=rf"org\.cedar.*{message}"):
        governed(text)


async def test_a_policy_may_be_as_long_and_deep_as_documented(governed):
    chain = " || ".join(f"context.arguments.x == {n}" for n in range(400))
    async with governed(permit(chain) + forbid("(" * 49 + "false" + ")" * 49)) as host:
        assert not (await host.call("work", {"x": 399})).is_error


def test_the_settings_must_name_files_that_exist(governed, home):
    for files, message in [([], "files is empty"), (["no.cedar"], "no.cedar"), ([home], "a file")]:
        with pytest.raises(HookhostError, match=message):
            governed(ALL, files=files)


PIECES = [ALL[11:], forbid('"a;//\\"" == ""', ""), *';"\\\n/@(){}\0\x0b', "//", "when", "\u2028"]


@given(st.lists(st.sampled_from(PIECES[:2]) | st.sampled_from(PIECES), max_size=6))
def test_text_is_accepted_exactly_when_cedar_accepts_it_whole(governed, pieces):
    import cedarpy

    text, theirs, ours = "//\n" + "\n".join(pieces), None, None
    with contextlib.suppress(ValueError):
        theirs = len(cedarpy.PolicySet.from_str(text))
    with contextlib.suppress(HookhostError):
        ours = len(governed(text).plugins["policy"]._sets[0].current().statements)
    assert ours == theirs


async def test_a_file_works_however_it_was_saved(governed):
    text, seen = ALL + "// Für alle.\n" + forbid("true", '@reason("Geschlossen für heute")'), set()
    for encoding, newline in [("utf-8", "\n"), ("utf-8-sig", "\r\n"), ("utf-16", "\r")]:
        async with governed(text.replace("\n", newline).encode(encoding)) as host:
            seen.add(((await host.call("work")).text, host.plugins["notes"].last["digest"]))
    [(message, _)] = seen
    assert "'org.cedar:3': Geschlossen für heute" in message


async def test_files_make_one_set(governed, home):
    (home / "team.cedar").write_text(forbid("!resource.read_only"))
    async with governed(ALL, files=[home / "org.cedar", home / "team.cedar"]) as host:
        assert not (await host.call("look")).is_error
        assert "policy 'rule'" in (await host.call("work")).text


@pytest.mark.parametrize("file_times", ["old", "too coarse to change"])
async def test_the_next_call_sees_an_edit(governed, home, monkeypatch, file_times):
    path, now, digests = home / "org.cedar", time.time_ns(), set()
    if file_times == "old":
        monkeypatch.setattr(time, "time_ns", lambda: now + 3600 * 10**9)
    else:
        monkeypatch.setattr(time, "time_ns", lambda: now)
        monkeypatch.setattr("hookhost_policy._files._mark", lambda path: (now,))
    async with governed(ALL) as host:
        for turn in range(6):
            path.write_text(permit(f"{turn % 2} == 0") + " " * turn)
            assert (await host.call("work")).is_error == turn % 2
            digests.add(host.plugins["notes"].last["digest"])
    assert len(digests) == 2


async def test_a_broken_edit_refuses_calls_until_it_is_mended(governed, home, caplog):
    path = home / "org.cedar"
    async with governed(ALL) as host:
        for damage, cause in [
            (lambda: path.write_text(ALL + "forbid"), "line 2"),
            (lambda: path.write_text(""), "is empty"),
            (path.unlink, "Cannot read"),
        ]:
            damage()
            for _ in range(2):
                result = await host.call("look")
                assert result.error_code == "denied" and cause in result.text
            assert caplog.text.count(cause) == 1
            path.write_text(ALL)
            assert not (await host.call("look")).is_error


async def test_a_tool_that_cannot_exist_stops_the_start_and_an_edit(governed, home, caplog):
    text = ALL + forbid('resource in [Tool::"work", Tool::"lok"]')
    with pytest.raises(HookhostError, match=r"'lok'.*Did you mean 'look'"):
        async with governed(text):
            pass
    async with governed(ALL + '// Tool::"gone"') as host:
        (home / "org.cedar").write_text(text)
        refused = await host.call("look")
        assert refused.error_code == "denied" and "Did you mean 'look'" in refused.text
        (home / "org.cedar").write_text(text.replace("lok", "look"))
        assert "Forbidden by" in (await host.call("look")).text
    assert "line 2: there is no tool 'lok'" in caplog.text


async def test_health_names_what_would_surprise(governed):
    async with governed(ALL) as host:
        assert [f.status for f in await host.plugins["policy"].check_health()] == ["ok"]
    text = """@approval permit (principal == User::"a", action, resource);
        forbid (principal, action == Shop::Action::"buy", resource);"""
    async with governed(text, mode="shadow") as host:
        found = " ".join(f.message for f in await host.plugins["policy"].check_health())
    for part in ['never `User::"a"', "never `Shop::Action", "block nothing", "no plugin can ask"]:
        assert part in found


async def test_an_edit_may_name_what_a_start_would_accept(governed, home):
    class Later:
        @hookimpl
        def possible_tools(self):
            return ["git_*"]

    async with governed(ALL, Later, host={"external_tools": ["Bash"]}) as host:
        (home / "org.cedar").write_text(ALL + forbid('resource in [Tool::"Bash", Tool::"git_log"]'))
        assert not (await host.call("look")).is_error
        assert (await host.begin_call("Bash")).refusal.error_code == "denied"


@pytest.fixture
def no_cedarpy(governed, monkeypatch):
    for name in ["_files", "_decide", "_parse"]:
        monkeypatch.delitem(sys.modules, f"hookhost_policy.{name}", raising=False)
    monkeypatch.setitem(sys.modules, "cedarpy", None)


def test_a_missing_cedarpy_stops_the_start_with_the_install_line(governed, no_cedarpy):
    with pytest.raises(HookhostError, match=r"-m pip install 'cedarpy>=4\.12'"):
        governed(ALL)


async def test_development_mode_skips_cedar_and_says_so(governed, no_cedarpy, monkeypatch, caplog):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    async with governed(forbid("true")) as host:
        assert not (await host.call("work")).is_error
    assert host.plugins["notes"].last["decision"] == "skipped"
    assert "Cedar policies are skipped" in caplog.text


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        ('principal == User::"a", action, resource', 'Write Actor::"NAME"'),
        ('principal, action == Action::"look", resource', 'Write Action::"call"'),
        ('principal, action, resource == tool::"look"', 'Write Tool::"NAME"'),
    ],
)
def test_a_forbid_that_can_never_match_stops_the_start(governed, scope, advice):
    with pytest.raises(HookhostError, match=f"line 2: .*{advice}"):
        governed(f"{ALL.strip()}\nforbid ({scope});")


async def test_policies_may_share_a_line(governed):
    never = 'forbid (principal, action in [Action::"call", Action::"other"], resource);'
    async with governed(f"{ALL.strip()} {never}") as host:
        assert "org.cedar:1.2" in (await host.call("look")).text
