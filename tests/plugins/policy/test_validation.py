"""A rule that can never fire is reported, with its line and the likely spelling."""

import json
import re
from typing import Literal

import pytest
from pydantic import BaseModel

from hookhost import HookhostError, Tool, tool
from hookhost_effects._packs import CODING
from support import ROOT, run
from support.policies import ALL, DEMO_TOOLS, forbid, on, permit

A = "context.arguments"


class Limits(BaseModel):
    cpu: int
    tier: Literal["small", "large"] = "small"


@tool
def deploy(
    limits: Limits,
    regions: list[Literal["eu", "us"]],
    env: Literal["staging", "prod"] = "staging",
    replicas: int = 1,
    price: float = 1.5,
    note: str | None = None,
    extra: dict | None = None,
) -> None:
    """Deploy."""


@tool(read_only=True, annotations={"title": "Log"})
def git_log(path: str, count: int = 10) -> None:
    """Show the log."""


def of_deploy(condition):
    scope = 'principal, action, resource == Tool::"deploy"'
    return f"forbid ({scope})\nwhen {{\n true &&\n {condition} }};"


def anywhere(condition, action="action"):
    return f"forbid (principal, {action}, resource)\nwhen {{\n true &&\n {condition} }};"


def of(action, condition):
    return anywhere(condition, f'action == Action::"{action}"')


@pytest.fixture
def findings(governed, caplog):
    """What `doctor` fails on. The start must have warned of the same."""

    async def examine(text, *tools, **options):
        async with governed(text, deploy, git_log, *tools, stubs=False, **options) as host:
            found = [f.message for _, f in await host.check_health() if f.status == "problem"]
        assert caplog.messages == found
        caplog.clear()
        return found

    return examine


@pytest.mark.parametrize(
    ("scope", "advice"),
    [
        ('principal == Group::"contractors", action, resource', 'in Group::"contractors"'),
        ('principal in Groups::"x", action, resource', 'in Group::"x"'),
        ("principal is User, action, resource", "`is Actor`"),
        ("principal is Group, action, resource", "principal in Group::"),
        ('principal is Actor in Team::"x", action, resource', "Group::"),
        ("principal, action, resource is Command", "`is Tool`"),
        ('principal, action, resource == Path::"/etc"', 'must name Action::"read" or'),
        ("principal, action, resource is Program", 'must name Action::"run"'),
        ('principal, action == Action::"Write", resource', 'Write Action::"write"'),
        ('principal, action in [Action::"write", Action::"delte"], resource', 'Action::"delete"'),
        ('principal, action == Action::"run", resource == Tool::"look"', "context.tool == Tool"),
        ('principal, action == Action::"read", resource == File::"/a"', "Write Path::"),
        ('principal, action == Action::"read", resource == Path::".env"', "project_path"),
        ('principal, action == Action::"read", resource in Path::"~/.ssh"', "home_path"),
        ('principal, action == Action::"read", resource in Path::"/etc/"', "plain absolute"),
        ('principal, action == Action::"read", resource == Path::"/etc/*"', "path like"),
        ('principal, action == Action::"run", resource == Program::"/bin/rm"', 'Program::"rm"'),
        ('principal, action == Action::"send", resource == Destination::"https://a.b"', "host"),
        ('principal, action == Action::"send", resource == Destination::"a.b:80"', "port"),
        ('principal, action == Action::"run", resource == Program::"git push"', 'Program::"git"'),
    ],
)
def test_a_scope_that_never_matches_stops_the_start(governed, scope, advice):
    with pytest.raises(HookhostError, match=f"org.cedar, line 2: .*{re.escape(advice)}"):
        governed(f"{ALL}forbid ({scope});")


@pytest.mark.parametrize(
    ("condition", "advice"),
    [
        ('principal in Groups::"x"', 'in Group::"x"'),
        ('Group::"x" == principal', 'in Group::"x"'),
        ('principal in [Group::"a", Role::"b"]', "Group::"),
        ('[Group::"a"].contains(principal)', 'in Group::"a"'),
        ('principal == "ann"', 'Write Actor::"ann"'),
        ('resource != "deploy"', 'Write Tool::"deploy"'),
        ("resource is Tools", "`is Tool`"),
        ('action == Action::"write"', "Name it in the scope"),
        ('action == Action::"deploy"', 'Write Action::"'),
        ('context.tool == "Bash"', 'Write Tool::"Bash"'),
        (f'{A}.x == JSON::"null"', 'Write Json::"null"'),
    ],
)
def test_so_does_a_condition_wherever_it_could_let_a_call_through(governed, condition, advice):
    for text in (
        anywhere(condition),
        anywhere(condition).replace("forbid", "permit").replace("when", "unless"),
    ):
        with pytest.raises(HookhostError, match=f"line 5: .*{re.escape(advice)}"):
            governed(ALL + text)


SLIPS = [
    (of_deploy(f"{A} has evn"), "Did you mean 'env'"),
    (of_deploy(f"{A} has environment"), "Did you mean 'env'"),
    (of_deploy(f"{A} has zone"), "It has: limits, regions, env"),
    (anywhere(f'{A} has evn && {A}.env == "prod"'), "Did you mean 'env'"),
    (anywhere(f"{A} has evn"), "Did you mean 'env'"),
    (anywhere("context has arguments.replica"), "Did you mean 'replicas'"),
    (of_deploy(f'{A}.evn == "prod"'), "Did you mean 'env'"),
    (of_deploy(f"{A}.limits.cpus > 1"), "Did you mean 'cpu'"),
    (of_deploy(f"{A}.limits has teir"), "Did you mean 'tier'"),
    (of_deploy(f'{A}.env == "production"'), "Did you mean 'prod'"),
    (of_deploy(f'{A}.env != "PROD"'), "Did you mean 'prod'"),
    (of_deploy(f'["prod", "stagign"].contains({A}.env)'), "Did you mean 'staging'"),
    (of_deploy(f'{A}.env like "live*"'), "one of: staging, prod"),
    (of_deploy(f'{A}.limits.tier == "huge"'), "one of: small, large"),
    (of_deploy(f'{A}.regions.contains("EU")'), "Did you mean 'eu'"),
    (of_deploy(f'{A}.replicas == "3"'), "Long and String .* `context.arguments.replicas`"),
    (of_deploy(f'{A}.regions == "eu"'), "Set<String>"),
    (of_deploy("context.decimals.price > 1"), "saw decimal"),
    (of_deploy(f'{A}.note like "a*"'), "need not have .*`context.arguments has note`"),
    (anywhere(f'{A}.env == "prod"'), "git_log has no .*`context.arguments has env`"),
    (anywhere('resource.name == "deplyo"'), "Did you mean 'deploy'"),
    (anywhere('["deploy", "git-log"].contains(resource.name)'), "Did you mean 'git_log'"),
    (anywhere('resource.name == "log"'), "Did you mean 'git_log'"),
    (anywhere('resource.name like "gti_*"'), r"Did you mean 'git_\*'"),
    (anywhere('resource.provider == "tool"'), "Did you mean 'tools'"),
    (anywhere("resource.readonly"), "Did you mean 'read_only'"),
    (anywhere("resource has destructivehint"), "Did you mean 'destructiveHint'"),
    (anywhere('resource.title == "Log"'), "`resource has title`"),
    (anywhere('resource.project_path == "a"'), 'the scope must name Action::"read"'),
    (anywhere('principal.nmae == "a"'), "Did you mean 'name'"),
    (anywhere("principal has groups"), "It has: name"),
    (anywhere('context.args.env == "a"'), "Did you mean 'arguments'"),
    (anywhere('context.weekday == "Friday"'), "Did you mean 'Fri'"),
    (anywhere('context.now > datetime("soon")'), "failed to parse"),
    (anywhere("context.session.untrustd"), "Did you mean 'untrusted'"),
    (anywhere("context.session has tainted"), "untrusted"),
    (of("write", 'resource.projectpath like "a"'), "Did you mean 'project_path'"),
    (of("write", 'resource.project_path like "./src/*"'), r"write 'src/\*'"),
    (of("read", 'resource.home_path like "~/.ssh/*"'), r"write '.ssh/\*'"),
    (of("read", 'resource.path like "src/*"'), "It is absolute"),
    (of("read", 'resource.project_path == "src/"'), "never ends in a slash"),
    (of("read", 'resource.name == "config/.env"'), "last part"),
    (of("read", "resource has temporery"), "Did you mean 'temporary'"),
    (of("read", 'context.words.contains("a")'), 'the scope must name Action::"run"'),
    (of("run", 'resource.name == "git push"'), "context.words"),
    (of("run", 'context.words like "*push*"'), "expected String"),
    (of("run", 'context.tool.name == "deplyo"'), "Did you mean 'deploy'"),
    (of("send", 'resource.name like "https://*"'), "host alone"),
    (of("send", 'resource.name == "evil.test:443"'), "no scheme, port or path"),
    (of("send", 'resource.name like "*@Example.com"'), "lower case"),
    (of("send", 'resource.name like "github.com/acme/*"'), "no scheme, port or path"),
    (of("read", '[".env", "*.pem"].contains(resource.name)'), "Only `like`"),
    (of("read", 'resource.name like "*.{pem,key}"'), "each alternative"),
    (of("read", 'resource.project_path like "**/.env"'), "not fit all of '.env'"),
    (of("write", 'resource.project_path like "src/**/*.py"'), r"all of 'src/\*.py'"),
    (of("run", 'context.words.contains("push --force")'), "containsAll"),
    (of("run", 'resource.subcommand == "push -f"'), "no options"),
    (anywhere('resource.name == "git_*"'), "Only `like`"),
    (anywhere('resource.name == ".env"'), "name the effect"),
    (anywhere('resource has path && resource.path like "*.env"'), "name the effect"),
    (of("send", "resource.named_by_users"), "Did you mean 'named_by_user'"),
    (
        anywhere("resource.temporary", 'action in [Action::"read", Action::"run"]'),
        'no `resource.temporary` for Action::"run"',
    ),
]


async def test_each_slip_is_one_finding_with_its_line(findings):
    found = await findings(ALL + "\n".join(text for text, _ in SLIPS))
    for number, (text, advice) in enumerate(SLIPS):
        here = [message for message in found if f"org.cedar, line {5 + 4 * number}: " in message]
        assert len(here) == 1 and re.search(advice, here[0]), (text, here)
    assert len(found) == len(SLIPS)


async def test_a_permit_that_does_nothing_is_a_finding(findings):
    text = 'permit (principal, action == Action::"write", resource);\n'
    found = await findings(ALL + text + permit('principal in Groups::"x"'))
    assert "line 2: a permit on an effect changes nothing" in found[0]
    assert 'line 3: the principal is never `Groups::"x"`' in found[1]


SOUND = [
    of_deploy(f'{A}.env == "prod" && {A}.replicas > 2 && {A}.limits.tier != "small"'),
    of_deploy(f'{A} has note && {A}.note != Json::"null" && {A}.note like "*x*"'),
    of_deploy(f'{A}.price == 1 || context.decimals.price.greaterThan(decimal("9.99"))'),
    of_deploy(f'context.decimals.replicas.lessThan(decimal("2.0")) || {A}.regions == []'),
    of_deploy(f"{A} has extra && {A}.extra has depth && {A}.extra.depth > 1"),
    of_deploy(f'["prod", "production", 1].contains({A}.env) || {A}.limits == {{cpu: 1}}'),
    of_deploy(f'{A}.regions.containsAny(["eu"]) && (if {A}.replicas > 1 then 1 else "a") == 1'),
    anywhere(f'{A} has env && {A}.env == "prod"'),
    anywhere(f"context has arguments.path && ip({A}.path).isLoopback() || {A} has paths"),
    anywhere(f'resource == Tool::"deploy" && {A}.env == "prod"'),
    anywhere(f'resource.name == "deploy" && {A}.env == "prod"'),
    anywhere(f'resource.name like "git_*" && {A}.count > 5'),
    anywhere(f'(if resource.name == "git_log" then {A}.count > 5 else false)'),
    anywhere(f'resource.read_only && {A}.path like "/etc/*"'),
    anywhere(f'(resource.name != "deploy" || {A}.replicas > 1)'),
    anywhere(f'resource.name == "git_push" && {A}.force'),
    anywhere(f'resource == Tool::"Bash" && {A}.command like "*sudo*"'),
    anywhere(f"{A} has recipient"),
    anywhere('resource has title && resource.title like "L*" && resource.openWorldHint'),
    anywhere('principal in Group::"a" && principal.name != "b" && principal is Actor'),
    anywhere('context.hour == 3 && ["Sat", "Sun"].contains(context.weekday)'),
    anywhere('context.now > datetime("2027-01-01") && context.session.private'),
    anywhere(" || ".join(f'principal.name == "{n}"' for n in range(400))),
    of("write", 'resource in Path::"/etc" || resource.project_path like ".github/*"'),
    of("write", f'context.tool.read_only || {A}.path like "*.md"'),
    of("run", 'resource == Program::"git" && context.words.contains("-f") && context.line != ""'),
    of("send", 'context.tool == Tool::"Bash" && !resource.named_by_user'),
    of("read", 'resource.path like "**/.env" || resource.project_path like "src/**"'),
    of("run", 'context.words.contains("DROP TABLE") || resource.subcommand == "key rotate"'),
    of("send", '["::1", "GB29NWBK", "Acme Inc.", "a/b@c.test"].contains(resource.name)'),
    on("read run", "resource is Path && resource.temporary || resource.unknown", ""),
    on("call run", 'action == Action::"run" && context.words.contains("x")', ""),
    '@approval permit (principal, action == Action::"delete", resource);',
]


async def test_a_sound_policy_gives_no_finding(findings):
    assert await findings(ALL + "\n".join(SOUND), host={"external_tools": ["Bash"]}) == []


async def test_nor_do_the_pack_and_the_examples(findings):
    pages = [(ROOT / "docs/how-to/write-a-policy.md").read_text()]
    texts = [block for page in pages for block in re.findall(r"```cedar.*\n([^`]*)```", page)]
    for text in [CODING.read_text(), (ROOT / "examples/org.cedar").read_text(), *texts]:
        assert await findings(text) == []


@pytest.mark.parametrize(
    "schema",
    [
        {"$ref": "#"},
        {"type": "array", "items": {"$ref": "#/properties/x"}},
        {"type": ["string", "integer"]},
        {"anyOf": [{"type": "string"}, {"type": "object"}]},
        {"enum": [1, "a", None, [2]]},
        {"type": "object", "properties": [], "required": True, "anyOf": 1},
        {"type": [{}], "enum": "a", "items": 1},
        True,
    ],
)
async def test_any_schema_can_be_read(findings, schema):
    odd = Tool("odd", print)
    odd.input_schema = {"type": "object", "properties": {"x": schema}}
    assert await findings(ALL + forbid(f"{A} has x && {A}.x has x"), odd) == []


def test_the_command_reports_every_finding_and_exits_with_1(governed, config, home, install_plugin):
    install_plugin("demo", DEMO_TOOLS)
    config('[policy]\nfiles = ["org.cedar"]')
    org = home / "org.cedar"
    org.write_text(
        ALL
        + forbid('resource == Tool::"deplyo"', "")
        + forbid("principal is User", "")
        + forbid(f"{A} has evn", "")
        + forbid('resource.name == "not_installed"', "")
        + "forbid (principal"
    )
    done = run("policy", "validate", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == 1 and {found["file"] for found in report["findings"]} == {str(org)}
    assert [found["line"] for found in report["findings"]] == [2, 3, 4, 6]
    assert "Did you mean 'deploy'" in report["findings"][0]["message"]
    assert [found["line"] for found in report["notes"]] == [5]

    (home / "draft.cedar").write_text(ALL)
    done = run("policy", "validate", home / "draft.cedar")
    assert (done.returncode, done.stdout) == (0, "No findings.\n")
