"""Rules about files, programs and destinations."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hookhost import Caller, Effect, HookhostError, hookimpl
from hookhost.testing import stub_tool
from hookhost_effects import Effects
from support import ROOT
from support.policies import ALL, Person, forbid, on, permit

cedarpy = pytest.importorskip("cedarpy")

ASKS = '@id("ask") @approval'
TOOLS = [stub_tool(name) for name in ("read_file", "write_file", "delete_file", "fetch")]


class Given:
    """Makes the argument `effects` the effects of a call, exactly as they are."""

    name = "given"  # After "effects", so that it has the last word.

    @hookimpl(tryfirst=True)
    async def describe_call(self, call):
        call.note("described_by", "given")

    @hookimpl(trylast=True)
    async def resolve_effects(self, call):
        return [Effect(*effect) for effect in call.arguments["effects"]]


async def verdict(host, tool, caller=None, **arguments):
    await host.call(tool, arguments, caller=caller or Caller())
    return host.plugins["notes"].last["decision"]


async def test_a_rule_about_an_effect_turns_effects_on_and_names_its_target(governed, places):
    text = ALL + on("read", 'resource.name == ".env"', '@id("env") @reason("It is secret")')
    async with governed(text, *TOOLS) as host:
        assert await verdict(host, "read_file", path="README.md") == "allow"
        assert await verdict(host, "write_file", path=".env") == "allow"
        result = await host.call("read_file", {"path": "src/../.env"})
        note = host.plugins["notes"].last
    assert f"policy 'env' (read {places.project}/.env): It is secret." in result.text
    assert (note["policies"], host.plugins["notes"].lines) == (["env"], ["org.cedar:2"])
    assert ".env" not in json.dumps(note)


async def test_other_rules_never_see_an_effect(governed, places):
    text = permit("resource is Tool") + forbid('resource.name == "README.md"')
    async with governed(text, *TOOLS) as host:
        assert "effects" not in host.plugins
    async with governed(text + on("write", "false", ""), *TOOLS) as host:
        assert await verdict(host, "write_file", path="README.md") == "allow"


async def test_a_permit_on_an_effect_grants_nothing_but_may_ask(governed, places):
    grant = 'permit (principal, action == Action::"write", resource);'
    for text, expected in [
        (grant, "deny"),
        (ALL + grant + on("write"), "deny"),
        (f"{ALL} @approval {grant}", "approval"),
        (f"{ALL} @approval {grant} {on('write')}", "deny"),
    ]:
        async with governed(text, *TOOLS) as host:
            assert await verdict(host, "write_file", path="a") == expected, text


@pytest.mark.parametrize(
    ("action", "condition", "match", "other"),
    [
        ("read", 'resource == Path::"/a/b"', ["/a/b"], ["/a/b/c"]),
        ("read", 'resource in Path::"/a"', ["/a/b/c"], ["/ab"]),
        ("read", 'resource in [Path::"/"]', ["/a"], ["?"]),
        ("write", 'resource.path like "/a/*"', ["/a/b"], ["/b"]),
        ("write", 'resource.home_path == ""', ["/a"], ["/a", {"home_path": "a"}]),
        ("delete", "resource.recursive", ["?", {"recursive": True, "unknown": True}], ["?"]),
        ("run", 'resource == Program::"git"', ["x", {"name": "git"}], ["git", {"name": "x"}]),
        ("run", 'context.words.contains("a b")', ["rm 'a b'"], ["rm a b"]),
        ("run", 'context.words.contains("rm")', ["sudo rm 'a"], ["rm a"]),
        ("run", 'context.line like "* -f"', ["rm -f"], ["rm -r"]),
        ("send", 'resource == Destination::"a.b"', ["a.b", {"name": "a.b"}], ["b", {"name": "b"}]),
        ("send", "!resource.named_by_user", ["a"], ["a", {"named_by_user": True}]),
    ],
)
async def test_what_a_rule_sees_of_an_effect(governed, action, condition, match, other):
    async with governed(ALL + on(action, condition), Given()) as host:
        for _ in range(2):
            assert await verdict(host, "work", effects=[[action, *match]]) == "deny"
            assert await verdict(host, "work", effects=[[action, *other]]) == "allow"


def test_the_manual_lists_every_attribute():
    manual = (ROOT / "docs/reference/policy.md").read_text()
    assert not [n for facts in Effects.attributes.values() for n in facts if f"`{n}`" not in manual]


async def test_it_sees_the_caller_the_tool_and_the_arguments_too(governed, places):
    who = 'principal in Group::"ci" && context.tool == Tool::"work" && !context.tool.read_only'
    async with governed(ALL + on("read", f"{who} && context.arguments has x")) as host:
        ci = Caller(groups=["ci"])
        assert await verdict(host, "work", ci, path="a", x=1) == "deny"
        assert await verdict(host, "work", ci, path="a") == "allow"
        assert await verdict(host, "look", ci, path="a", x=1) == "allow"
        assert await verdict(host, "work", path="a", x=1) == "allow"


async def test_a_rule_that_fails_refuses(governed, places):
    async with governed(ALL + on("read", "resource.size > 1", ASKS), Person) as host:
        result = await host.call("look", {"path": "README.md"})
    assert result.error_code == "denied" and "'ask'" in result.text


async def test_every_rule_sees_the_marks_of_its_own_session(governed, places):
    async with governed(ALL + forbid("context.session.untrusted"), *TOOLS) as host:
        assert await verdict(host, "fetch", url="https://example.com") == "allow"
        assert await verdict(host, "work") == "deny"
        assert await verdict(host, "work", Caller(session="another")) == "allow"


async def test_the_first_call_after_an_edit_has_its_effects(governed, places, home):
    async with governed(ALL) as host:
        assert await verdict(host, "look", path=".env") == "allow"
        (home / "org.cedar").write_text(ALL + on("read", 'resource.name == ".env"'))
        assert "Forbidden by" in (await host.call("look", {"path": ".env"})).text


async def test_an_edit_in_the_middle_of_a_call_cannot_judge_it_blind(governed, places, home):
    class Editor:
        @hookimpl(tryfirst=True)
        async def check_call(self):
            (home / "org.cedar").write_text(ALL + on("read", 'resource.name == ".env"'))
            await host.tools_for()  # Another client, which has the edit noticed.

    async with governed(ALL, Editor) as host:
        assert "Make it again" in (await host.call("look", {"path": ".env"})).text
        assert await verdict(host, "look", path="README.md") == "allow"


async def test_with_effects_disabled_no_such_rule_is_accepted(governed, home):
    off = {"disable": ["effects"]}
    with pytest.raises(HookhostError, match=r"\[host\] disable"):
        governed(ALL + on("read"), Effects, host=off)
    async with governed(ALL, Effects, host=off) as host:
        (home / "org.cedar").write_text(ALL + on("read"))
        assert "[host] disable" in (await host.call("look")).text


async def test_a_folder_is_judged_as_each_file_inside(governed, places, monkeypatch):
    for number in range(300):
        (places.project / f"src/{number}.py").touch()
    asked, ask = [], cedarpy.is_authorized
    monkeypatch.setattr(cedarpy, "is_authorized", lambda *a: asked.append(a) or ask(*a))
    text = ALL + on("delete", 'resource.name == ".env" || resource.project_path like "*.key"')
    async with governed(text, *TOOLS) as host:
        asked.clear()
        assert await verdict(host, "delete_file", path="src") == "allow"
        assert len(asked) < 5
        assert await verdict(host, "read_file", path=".") == "allow"
        assert f"{places.project}/.env" in (await host.call("delete_file", {"path": "."})).text
        (places.project / "src/a.key").touch()
        assert await verdict(host, "delete_file", path="src") == "deny"


async def test_a_folder_that_is_too_large_to_read_needs_a_person(governed, places, monkeypatch):
    monkeypatch.setattr("hookhost_effects._folders.MAX_ENTRIES", 1)
    (places.project / "src/deep").mkdir()
    (places.project / "src/deep/.env").touch()
    async with governed(ALL + on("read", 'resource.name == ".env"'), *TOOLS) as host:
        assert (await host.call("read_file", {"path": "src"})).error_code == "approval_required"
        assert await verdict(host, "delete_file", path="src") == "allow"


async def test_a_question_about_a_folder_does_not_hide_a_refusal_inside(governed, places):
    text = ALL + on("delete", "true", ASKS) + on("delete", 'resource.name == ".env"')
    async with governed(text, Person, *TOOLS) as host:
        assert await verdict(host, "delete_file", path="src") == "approval"
        assert len(host.plugins["person"].reasons) == 1
        assert await verdict(host, "delete_file", path=".") == "deny"


async def test_each_rule_is_shown_and_no_reason_fits_other_targets(governed):
    text = ALL + on("write", "true", ASKS) + on("write", 'resource.path == "/z"', "@approval")
    async with governed(text, Person, Given()) as host:

        async def reasons(*paths):
            await host.call("work", {"effects": [["write", path] for path in paths]})
            return host.plugins["person"].reasons

        [one] = await reasons("/0")
        assert one == "Approval is required by policy 'ask' (write /0)."
        many = [f"/{number}" for number in range(100)]
        shown = await reasons(*many, "/z")
        assert len(shown) == 5 and shown[0] == one and "'org.cedar:3' (write /z)" in shown[-1]
        assert "and 97 more" in shown[3] and shown[3] not in await reasons(*many, "/y")
        first, second = (f"/{'a' * 900}{middle}{'a' * 900}" for middle in "12")
        assert len({*await reasons(first, second)}) == 2


@pytest.mark.parametrize(("rules", "expected"), [(32, "approval"), (33, "deny")])
async def test_a_person_is_shown_at_most_32_reasons(governed, rules, expected):
    async with governed(ALL + on("write", "true", "@approval") * rules, Person, Given()) as host:
        assert await verdict(host, "work", effects=[["write", "/a"], ["write", "/b"]]) == expected
        assert len(getattr(host.plugins["person"], "reasons", range(32))) == 32


TESTS = [
    *(f'resource.name like "{pattern}"' for pattern in ["a*", "*b", "*[*", r"\**", "?", "*a*b*"]),
    'resource.name == "a"',
    '"ab" != resource.name',
    '["b", "a\\n"].contains(resource.name)',
    "resource.name == resource.project_path",
    '[resource.name, "x"].contains("ba")',
    '(if resource.temporary then resource.name else "b") like "b*"',
    '{r: resource}.r.name == "bb"',
    'resource.project_path == ""',
    'resource in Path::"/a"',
    'resource == Path::"/a/b"',
    'resource is Path in Path::"/b"',
    'Path::"/b/a" in resource',
    'Path::"/a/a" has name',
    "resource has name",
    "resource has downloaded && resource.downloaded",
    "resource.temporary",
]


async def test_resources_of_one_class_get_the_answer_that_cedar_gives_each(governed):
    conditions = st.recursive(
        st.sampled_from(TESTS),
        lambda c: st.builds(
            "({} {} {}({}))".format, c, st.sampled_from(["&&", "||"]), st.sampled_from(["", "!"]), c
        ),
        max_leaves=3,
    )
    drawn = list(TESTS)
    settings(max_examples=20)(given(conditions)(lambda condition: drawn.append(condition)))()
    names = ["a", "b", "ab", "ba", "bb", "a\n", "[", "*", "?", "c"]
    for condition in drawn:
        text = on("read", condition)
        async with governed(ALL + text, Given()) as host:
            for folder, name in [(folder, name) for folder in "cab" for name in names]:
                path = f"/{folder}/{name}"
                facts = {
                    "name": name,
                    "project_path": folder.strip("c"),
                    "temporary": folder == "b",
                }
                uid = {"type": "Path", "id": path}
                parents = [{"type": "Path", "id": f"/{folder}"}]
                request = {"principal": 'Actor::"a"', "action": 'Action::"read"', "resource": uid}
                entity = {"uid": uid, "attrs": facts, "parents": parents}
                allowed = cedarpy.is_authorized(request, ALL + text, [entity]).allowed
                found = await verdict(host, "work", effects=[["read", path, facts]])
                assert (found == "allow") == allowed, (condition, path)


async def test_with_no_rule_about_effects_a_call_looks_at_the_files_once(governed, monkeypatch):
    from hookhost_policy._files import Files

    async with governed(ALL) as host:
        looks, look = [], Files.sources
        monkeypatch.setattr(Files, "sources", lambda files: looks.append(1) or look(files))
        assert not (await host.call("look")).is_error
        assert len(looks) == 1
