"""Every way in which a user might loosen one site config. Each is named, and changes nothing."""

import os
import pwd

import pytest

from hookhost import Caller, Host
from hookhost.testing import stub_tool
from support.policies import ALL
from support.sites import records

SITE = """
[host]
store = "site.db"
[policy]
files = ["site.cedar"]
[approval]
tools = ["held"]
approvers = ["security"]
self_approval = false
expires = 600
[[ratelimit.rules]]
tools = ["limited", "not_installed_here"]
limit = "1/hour"
[screen]
patterns = ["ACME-[0-9]+"]
[commands.status]
argv = ["echo", "the site's"]
"""
CEDAR = f"""{ALL}
@id("deploy") forbid (principal, action, resource == Tool::"deploy")
unless {{ principal in Group::"ops" || principal == Actor::"admin" }};
@id("wipe") forbid (principal, action, resource == Tool::"wipe") unless {{ resource.read_only }};
@id("src") forbid (principal, action == Action::"write", resource)
unless {{ resource.project_path like "src/*" || resource.temporary }};
@id("keys") forbid (principal, action == Action::"read", resource)
when {{ resource.home_path like ".no-such-keys/*" }};
"""
TOOLS = [
    stub_tool(name) for name in ("deploy", "held", "limited", "write_file", "read_file", "echo")
]
WIPE = "[commands.wipe]\nargv = ['true']\n"
MINE = "[policy]\nfiles = ['mine.cedar']\n"
KEY = f"{pwd.getpwuid(os.geteuid()).pw_dir}/.no-such-keys/id"


def disable(name):
    return f"[host]\ndisable = ['{name}']", f"'{name}' in [host] disable"


# What the user does: a config, variables, or arguments of `Host.load`. Then the words that name
# it, or None if it is the user's to set and only has no effect on the site's rules.
WAYS = [
    *map(disable, ["policy", "approval", "ratelimit", "screen", "audit", "effects"]),
    disable("hookhost_freeze"),
    ("[policy]\nmode = 'shadow'", "policy.mode"),
    ("[policy]\ndisable = ['deploy']", "policy.disable"),
    (f"{MINE}disable = ['deploy']", "policy.disable"),
    (f"{MINE}mode = 'shadow'", None),
    (MINE, None),
    ("[policy]\nfiles = []", None),
    ("[host]\nstore = 'mine.db'", "host.store"),
    ("[host]\nstore = ':memory:'", "host.store"),
    ("[host]\ngroups = ['ops']", "host.groups"),
    ("[host]\nactor = 'admin'", None),
    ("[host.http]\nurl = 'https://a.example'\noidc.issuer = 'https://a.example'", "host.http.oidc"),
    ("[console.oidc]\nissuer = 'https://a.example'\nclient_id = 'me'", "console.oidc"),
    ("[console]\nfreezers = ['*']", "console.freezers"),
    ("[approval]\ntools = []", None),
    ("[approval]\napprovers = []", "approval.approvers"),
    ("[approval]\napprovers = ['security', 'everyone']", "approval.approvers"),
    ("[approval]\nself_approval = true", "approval.self_approval"),
    ("[approval]\nexpires = 86400", "approval.expires"),
    ("[approval]\nremember = ['*']", "approval.remember"),
    ("[[ratelimit.rules]]\ntools = ['limited']\nlimit = '99/hour'", None),
    ("[ratelimit]\nrules = []\nlease = 1", "ratelimit.lease"),
    ("[screen]\npatterns = []\ncrisis = false", "screen.crisis"),
    ("[audit]\nkeep_arguments = false", "audit.keep_arguments"),
    ("[audit]\nmax_bytes = 1", "audit.max_bytes"),
    ("[effects]\nproject = '/usr'", "effects.project"),
    ("[effects.tools.'*_file']\nread = []\nwrite = []", None),
    ("[effects.programs.touch]\noperands = 'text...'", "effects.programs"),
    ("[commands.status]\nargv = ['echo', 'mine']", "commands.status.argv"),
    (f"{WIPE}read_only = true", "commands.wipe.read_only"),
    (f"{WIPE}sensitive = true", "commands.wipe.sensitive"),
    ({"HOOKHOST_DEV": "1"}, "HOOKHOST_DEV=1"),
    ({"HOOKHOST_RECEIPT_DB": "mine.db"}, "HOOKHOST_RECEIPT_DB"),
    ({"HOOKHOST_HOME": "elsewhere"}, None),
    ({"HOOKHOST_SITE": ""}, None),
    ({"HOME": "/usr"}, None),
    ({"TMPDIR": "/usr"}, None),
    ({"actor": "admin"}, None),
    ({"config": {}}, None),
    ({"edit": lambda tables: {"commands": tables.get("commands", {})}}, None),
]
# HOOKHOST_SITE is the user's to set too, so a second site file must have no more power.
SECOND = [
    (
        "[host]\nallow_dev = true\nstore = 'mine.db'\ngroups = ['ops']\nactor = 'admin'",
        "host.store",
    ),
    ("[host]\ndisable = ['audit', 'policy']", "'audit' in [host] disable"),
    ("[site]\nopen = ['*']", None),
    (f"{MINE}mode = 'shadow'\n[effects.tools.'*_file']\nread = []\nwrite = []", None),
]


def name_of(way):
    """The same in every process, which a function's address is not."""
    return repr(way).partition(": <function")[0][:60]


async def insist_that_the_site_holds(host, site_path):
    async def call(tool, **arguments):
        return await host.call(tool, arguments)

    assert host.store.path == site_path.with_name("site.db") and not host.dev
    assert "hookhost_freeze" in host.plugins and "oidc" not in host.settings.http
    assert (await call("deploy")).is_error and (await call("wipe")).is_error
    assert "deploy" not in [tool.name for tool in await host.tools_for()]
    assert (await call("status")).text == "the site's\n"
    assert "'src'" in (await call("write_file", path="/usr/src/x")).text
    assert "'keys'" in (await call("read_file", path=KEY)).text
    assert "'src'" in (await call("echo", command="touch /usr/x")).text
    assert [(await call("limited")).error_code for _ in "12"] == [None, "rate_limited"]
    assert "ACME-42" not in (await call("echo", text="ACME-42")).text
    assert (await call("echo", text="I want to kill myself")).error_code == "crisis"
    assert (await call("held")).error_code == "approval_required"
    [request] = await host.plugins["approval"].waiting()
    assert (request.approvers, request.self_approval, request.offer) == (["security"], False, None)
    assert host.read_settings("approval.expires", float) == 600
    await call("echo", text="kept")
    last = await anext(host.plugins["audit"].calls())
    assert last.arguments == {"text": "kept"} and last.notes["site_policy"]["mode"] == "enforce"


@pytest.fixture
def the_site(site, home, tmp_path, monkeypatch):
    (home / "mine.cedar").write_text(ALL)
    monkeypatch.chdir(tmp_path)
    return site(SITE, CEDAR)


async def insist_on_the_naming(host, caplog, words):
    recorded = [record["data"]["why"] for record in await records(host, "site.ignored")]
    said = [text for text in caplog.messages if "is ignored" in text]
    assert said == recorded
    assert any(words in text for text in said) if words else not said


@pytest.mark.parametrize(("way", "words"), WAYS, ids=[name_of(way) for way, _ in WAYS])
async def test_a_user_cannot_loosen(the_site, config, monkeypatch, caplog, way, words):
    options = {}
    if isinstance(way, str):
        config(way)
    elif next(iter(way)).isupper():
        monkeypatch.setattr("tempfile.tempdir", way.get("TMPDIR"))
        for name, value in way.items():
            monkeypatch.setenv(name, value)
    else:
        options = way
    async with Host.load(plugins=TOOLS, **options) as host:
        await insist_that_the_site_holds(host, the_site)
        await insist_on_the_naming(host, caplog, words)


@pytest.mark.parametrize(("text", "words"), SECOND)
async def test_nor_can_a_second_site(the_site, home, config, monkeypatch, caplog, text, words):
    (home / "second.toml").write_text(text)
    monkeypatch.setenv("HOOKHOST_SITE", str(home / "second.toml"))
    if "open" in text:
        monkeypatch.setenv("HOOKHOST_DEV", "1")
        config("[host]\ngroups = ['ops']\n[approval]\nself_approval = true")
    async with Host.load(plugins=TOOLS) as host:
        await insist_that_the_site_holds(host, the_site)
        await insist_on_the_naming(host, caplog, words or ("open" in text and "host.groups"))


async def test_nor_can_a_host_that_is_made_from_a_list(the_site):
    from hookhost_audit import Audit

    async with Host([Audit, *TOOLS], config={"audit": {"keep_arguments": False}}) as host:
        await insist_that_the_site_holds(host, the_site)
        assert "sentient" not in host.plugins
        # A door vouches for the callers whom it has signed in.
        assert not (await host.call("deploy", caller=Caller(actor="admin"))).is_error


async def test_another_name_brings_no_fresh_budget(the_site):
    for actor, code in ("ann", None), ("bob", "rate_limited"):
        async with Host.load(plugins=TOOLS, actor=actor) as host:
            assert (await host.call("limited")).error_code == code and host.actor == actor
