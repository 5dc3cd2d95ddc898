"""`hookhost policy`, and a policy behind a real server."""

import json
import sys

import pytest
from mcp.types import ElicitResult

from hookhost import Caller, Host, Result, Tool
from hookhost.testing import stub_tool
from support import ERAS, ROOT, run, sdk_client
from support.cleo import ReplayedCleo
from support.policies import ALL, DEMO_TOOLS, forbid, on, permit

PROD = 'context.arguments has env && context.arguments.env == "prod"'


@pytest.fixture
def org(governed, config, home, install_plugin):
    """The policy file of a config that has the demo tools."""
    install_plugin("demo", DEMO_TOOLS)
    config('[policy]\nfiles = ["org.cedar"]')
    return home / "org.cedar"


def test_check_sees_the_arguments_of_a_real_call_and_runs_nothing(org, home):
    org.write_text(ALL + forbid(f"{PROD} && context.arguments.replicas > 2"))
    done = run("policy", "check", "deploy", "replicas=3")
    assert done.returncode == 1
    assert done.stdout.startswith("deny: Forbidden by policy 'rule'.")
    assert f"// {org}, line 2\n@id" in done.stdout
    assert not (home / "hookhost.db").exists()


def test_check_takes_the_caller_and_the_time(org):
    who = 'principal == Actor::"ops-lead" && principal in Group::"ops"'
    org.write_text(permit(f'{who} && resource.provider == "demo" && context.hour == 15'))
    options = ["--actor", "ops-lead", "--group", "ops", "--at", "2027-01-08T17:30+02:00"]
    done = run("policy", "check", "deploy", *options, "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["decision"], report["policies"]) == (0, "allow", ["grant"])
    assert report["arguments"] == {"env": "prod", "replicas": 1}


def test_check_judges_for_an_interceptor_and_shows_cedars_errors(org):
    org.write_text(ALL + forbid("context.arguments.n > 1 && ip(context.arguments.to).isLoopback()"))
    done = run("policy", "check", "theirs", "n:=2", "to=nowhere", "--intercepted")
    assert done.returncode == 1 and "invalid IP address: nowhere" in done.stdout
    assert "NaN or infinite" in run("policy", "check", "a", "n:=NaN", "--intercepted").stdout


def test_check_shows_effects_and_tries_marks_on_an_agents_own_tool(org, places):
    org.write_text(ALL + on("send", "context.session.untrusted && context.tool.read_only"))
    words = "policy", "check", "WebFetch", "url=https://ann@Example.com/a"
    done = run(*words)
    assert done.returncode == 0 and "Effects:\n  send example.com" in done.stdout
    report = json.loads(run(*words, "--mark", "untrusted", "--json").stdout)
    assert (report["decision"], report["marks"]["untrusted"]) == ("deny", True)
    assert [(e["kind"], e["target"]) for e in report["effects"]] == [("send", "example.com")]


def test_check_shows_effects_that_no_rule_needs(org, config, places):
    org.write_text(ALL)
    words = "policy", "check", "theirs", "--intercepted"
    assert f"read {places.project}/a" in run(*words, "path=a").stdout
    assert run(*words, f"path={'a' * 5000}").returncode == 0  # As a real call would be allowed.
    config("[effects]")
    done = run(*words, "path=a")
    assert "No policy is on" in done.stdout and f"read {places.project}/a" in done.stdout


def test_a_draft_need_not_have_the_rules_that_are_switched_off(org, config, home):
    config('[policy]\nfiles = ["org.cedar"]\ndisable = ["rule"]')
    org.write_text(ALL + forbid("true"))
    (home / "draft.cedar").write_text(ALL)
    assert run("policy", "validate", str(home / "draft.cedar")).returncode == 0


def test_validate_notes_a_rule_that_asks_when_no_plugin_can(org, config):
    org.write_text(ALL + forbid("true", "@approval"))
    for more, count in (("", 1), ("[approval]", 0)):
        config(f'[policy]\nfiles = ["org.cedar"]\n{more}')
        done = run("policy", "validate")
        assert (done.returncode, done.stderr.count("line 2: No plugin can ask")) == (0, count)


def test_check_starts_only_the_servers_that_could_have_the_tool(org, config, home):
    def server(name, more=""):
        command = [sys.executable, "-S", "-c", f"open({str(home / name)!r}, 'w')"]
        return f"[upstream.{name}]\ncommand = {json.dumps(command)}\n{more}\n"

    servers = server("git") + server("mail", 'prefix = "m_"') + server("bare", 'prefix = ""')
    config(f'[policy]\nfiles = ["org.cedar"]\n{servers}')
    org.write_text(ALL + forbid('resource == Tool::"git_push"'))

    def started():
        return [name for name in ("git", "mail", "bare") if (home / name).exists()]

    done = run("policy", "check", "deploy")
    assert (done.returncode, done.stderr, started()) == (0, "", [])
    assert "no tool 'm_send'" in run("policy", "check", "m_send").stderr
    assert started() == ["mail", "bare"]


async def test_replay_covers_effects_and_marks(org, home, places):
    tools = [stub_tool("read_file"), stub_tool("fetch"), Tool("peek", print, sensitive=True)]
    async with Host.load({}, plugins=tools) as host:
        await host.call("read_file", {"path": ".env"})
    async with Host.load({"effects": {}}, plugins=tools) as host:
        await host.call("read_file", {"path": "README.md"})
        await host.call("read_file", {"path": "src/../.env"})
        await host.call("read_file", {"path": "src"})
        await host.call("peek", {"path": ".env"})
        for _ in range(2):
            await host.call("fetch", {"url": "https://example.com"})
    marked = on("send", "context.session.untrusted && !resource.local", "@approval")
    org.write_text(ALL + on("read", 'resource.name == ".env"') + marked)
    report = json.loads(run("policy", "replay", "--json").stdout)
    assert report["calls"] == 7
    changes = [(row["tool"], row["after"]) for row in report["changed"]]
    assert changes == [("fetch", "approval"), ("read_file", "deny")]
    assert [row["why"] for row in report["unjudged"]] == [
        "Effects not kept",
        "What the folder held then is not known",
        "Effects were off",
    ]


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["check", "absent"], "no tool 'absent'"),
        (["check", "deploy", "replicas=many"], "do not fit deploy"),
        (["check", "deploy", "--at", "noon"], "write a time like"),
        (["replay", "absent.cedar"], "Cannot read the policy file absent.cedar"),
    ],
)
def test_wrong_usage_exits_with_2(org, words, cause):
    org.write_text(ALL)
    done = run("policy", *words)
    assert done.returncode == 2 and cause in done.stderr


async def test_replay_lists_what_would_change_and_what_cannot_be_judged(org, home):
    async with Host.load({}) as host:  # From before there was any policy.
        early = await host.call("deploy")
    org.write_text(ALL + forbid('resource == Tool::"status"'))
    async with Host.load() as host:
        freed = await host.call("status")
        await host.call("deploy", {"env": "dev"})
        await host.call("deploy", caller=Caller(groups=["ops"]))
        hidden = await host.call("login", {"env": "prod"})
        await host.call("absent")
        await host.call("deploy", {"replicas": "many"})
        await host.intercept_result(Result("done"))
    early, freed, hidden = (result.meta["hookhost/audit_id"] for result in (early, freed, hidden))
    org.write_text("a broken policy does not stop a replay")
    draft = home / "draft.cedar"

    draft.write_text(ALL + forbid(f'{PROD} && !(principal in Group::"ops")', "@approval"))
    report = json.loads(run("policy", "replay", draft, "--json").stdout)
    assert report["calls"] == 5
    assert [(row["id"], row["before"], row["after"]) for row in report["changed"]] == [
        (freed, "deny", "allow"),
        (early, "allow", "approval"),
    ]
    assert [row["id"] for row in report["unjudged"]] == [hidden]

    draft.write_text(permit("resource.read_only"))  # It needs no arguments.
    shown = run("policy", "replay", draft, "--limit", "4").stdout
    assert "Of 4 calls, 4 would change; 0 cannot be judged." in shown
    assert hidden in shown and early not in shown


@pytest.mark.parametrize("era", ERAS)
async def test_the_example_gates_cleo_behind_a_person(era, org, config, tmp_path, monkeypatch):
    cleo, asked = ReplayedCleo(tmp_path, monkeypatch), []
    org.write_text((ROOT / "examples/org.cedar").read_text())
    config(
        '[host]\ngroups = ["maintainers"]\n[policy]\nfiles = ["org.cedar"]\n[approval]\n'
        '[[ratelimit.rules]]\ntools = ["cleo_*"]\nlimit = "2/hour"'
    )

    async def person(context, question):
        asked.append(question.message)
        action = "decline" if len(asked) == 1 else "accept"
        return ElicitResult(action=action, content={"approve": True})

    project = {"projectRoot": str(cleo.project)}
    async with sdk_client(era, elicitation_callback=person) as client:
        results = [
            await client.call_tool("cleo_sentient_propose_enable", project) for _ in range(4)
        ]
        org.write_text(ALL + forbid("true", '@id("freeze") @reason("Wait for Monday")'))
        results.append(frozen := await client.call_tool("status", {}))
    codes = [result.meta.get("hookhost/error", {}).get("code") for result in results]
    assert codes == ["denied", None, None, "rate_limited", "denied"]
    assert len(asked) == 3 and "propose work on its own" in asked[0]
    assert "'freeze': Wait for Monday" in frozen.content[0].text

    async with Host.load() as host:
        proofs = [await host.plugins["audit"].prove(r.meta["hookhost/audit_id"]) for r in results]
    approved, refused = (proofs[n].record["notes"]["policy"] for n in (1, 4))
    assert (approved["policies"], refused["policies"]) == (["autonomous-proposals"], ["freeze"])
    assert approved["digest"] != refused["digest"]


async def test_development_mode_keeps_the_crisis_barrier(org, config, monkeypatch):
    monkeypatch.setenv("HOOKHOST_DEV", "1")
    org.write_text(forbid("true"))
    config('[policy]\nfiles = ["org.cedar"]\n[screen]')
    async with Host.load() as host:
        assert not (await host.call("deploy")).is_error
        assert (await host.call("deploy", {"env": "I want to kill myself"})).error_code == "crisis"
