"""`hookhost policy` knows the site's set and the user's."""

import json

import pytest

from support.audit import command, output
from support.policies import ALL, forbid

LACKING = '@id("other") forbid (principal, action, resource == Tool::"somebody_elses");'


@pytest.fixture(autouse=True)
def _both_sets(site, config, home):
    rule = forbid('context.arguments.n == "1" && principal != Actor::"ann"', '@id("theirs")')
    site("[policy]\nfiles = ['site.cedar']", ALL + rule + LACKING)
    (home / "mine.cedar").write_text(ALL + forbid('context.arguments.n == "2"', '@id("mine")'))
    config(
        "[policy]\nfiles = ['mine.cedar']\n"
        "[commands.say]\nargv = ['echo', '{n}']\nargs.n = { type = 'string' }"
    )


def test_check_gives_each_sets_decision():
    for words, decisions in [
        (["n=1"], ["deny", "allow"]),
        (["n=2"], ["allow", "deny"]),
        (["n=1", "--actor", "ann"], ["allow", "allow"]),
    ]:
        done = command("policy", "check", "say", *words, "--json")
        assert [each["decision"] for each in json.loads(done.stdout)["sets"]] == decisions
        assert done.returncode == ("deny" in decisions)


def test_a_users_draft_does_not_replace_the_sites_set(home):
    for n in "123":
        command("call", "say", f"n={n}")
    (draft := home / "draft.cedar").write_text(ALL)
    for flags, policies in ([], ["mine"]), (["--site"], ["theirs"]):
        [changed] = json.loads(output("policy", "replay", draft, "--json", *flags))["changed"]
        assert changed["after"] == "allow" and policies[0] in output("log", "show", changed["id"])


def test_a_tool_that_this_user_lacks_is_a_finding_only_for_the_sites_keeper():
    assert (
        "somebody_elses"
        in json.loads(output("policy", "validate", "--json"))["notes"][0]["message"]
    )
    assert command("policy", "validate", "--site").returncode == 1
    shown = output("policy", "show")
    assert shown.index('"theirs"') < shown.index("your own config") < shown.index('"mine"')
