"""A forbid on a group holds however the issuer sends that group, or fails to."""

import pytest

from hookhost import Host
from hookhost_policy import Policy
from support.http import Poster, serve, whoami
from support.issuer import RESOURCE

EVERYONE = "permit (principal, action, resource);"
NOT_CONTRACTORS = f'{EVERYONE} forbid (principal in Group::"contractors", action, resource);'
GUID = "0b3f6c1e-52aa-4c47-9d0e-7a1f3c5d9e21"


@pytest.fixture
def verdicts(issuer, home):
    """For each set of claims: `ran`, `denied`, or the status of a request that was no call."""

    async def judge(policy, *each, **oidc):
        (file := home / "rules.cedar").write_text(policy, encoding="utf-8")
        http = {"url": RESOURCE, "oidc": {"issuer": issuer.url, **oidc}}
        config = {"host": {"http": http}, "policy": {"files": [str(file)]}}
        async with serve(Host([Policy, whoami], config=config)) as url, Poster(url) as client:
            found = []
            for claims in each:
                bearer = {"Authorization": f"Bearer {issuer.sign(**claims)}"}
                response = await client.post("whoami", headers=bearer)
                ran = "structuredContent" in response.json().get("result", {})
                found.append("ran" if ran else "denied" if response.is_success else 401)
                assert response.status_code in (200, 401)
            return found

    return judge


async def test_a_token_that_may_hide_a_forbidden_group_is_refused(verdicts, caplog):
    spellings = [
        *(["/contractors"], ["/staff/contractors"], ["/contractors/acme"], ["Contractors"]),
        *(["CORP\\contractors"], ["CN=contractors,OU=Groups"], ["contractors@example.com"]),
        *("dev,contractors", "dev contractors", '["contractors"]', [GUID]),
        *(None, "", 1, True, {"contractors": True}, [["contractors"]], [{"name": "contractors"}]),
    ]
    hiding = [
        *({"groups": groups} for groups in spellings),
        {"hasgroups": True},
        {"groups": [], "hasgroups": "true"},
        {"groups": "src1", "_claim_names": {"groups": "src1"}},
        {"realm_access": {"groups": ["contractors"]}},
        {"https://example.com/groups": ["contractors"]},
    ]
    assert await verdicts(NOT_CONTRACTORS, *hiding) == [401] * len(hiding)
    assert "'/contractors'" in caplog.text and "require_groups = false" in caplog.text
    assert len(caplog.records) == 6  # Three details of each of two messages.
    plain = [{"groups": g} for g in ([], ["ex-contractors"], ["no contractors"], ["contractors"])]
    assert await verdicts(NOT_CONTRACTORS, *plain) == ["ran", "ran", "ran", "denied"]


async def test_where_no_rule_restricts_a_group_nothing_is_refused_or_newly_permitted(verdicts):
    tokens = {}, {"groups": ["/sre"]}, {"groups": ["sre"]}
    for policy in (
        'permit (principal in Group::"sre", action, resource);',
        f'{EVERYONE} forbid (principal, action, resource) unless {{ principal in Group::"sre" }};',
    ):
        assert await verdicts(policy, *tokens) == ["denied", "denied", "ran"]
    assert await verdicts(EVERYONE, {}, {"hasgroups": True}) == ["ran", 401]
    assert await verdicts(EVERYONE, {}, require_groups=True) == [401]


@pytest.mark.parametrize(
    "condition",
    ['unless { principal in Group::"/x/y" }', 'when { true && !(principal in [Group::"/x/y"]) }'],
)
async def test_an_exception_to_a_permit_restricts_too(verdicts, condition):
    tokens = {}, *({"groups": [group]} for group in ("y", "/x/y/z", "/x/y", "/y", "/x"))
    found = await verdicts(f"permit (principal, action, resource) {condition};", *tokens)
    assert found == [401, 401, 401, "denied", "ran", "ran"]


async def test_the_operator_says_what_a_path_or_a_missing_claim_means(verdicts):
    paths = [{"groups": [path]} for path in ("/contractors/acme", "/staff/contractors", "/staff")]
    assert await verdicts(NOT_CONTRACTORS, *paths, group_paths="expand") == ["denied", 401, "ran"]
    assert await verdicts(NOT_CONTRACTORS, paths[1], group_paths="exact") == ["ran"]
    assert await verdicts(NOT_CONTRACTORS, {}, require_groups=False) == ["ran"]
    sre = 'permit (principal in Group::"sre", action, resource);'
    paths = {"groups": ["/sre/oncall"]}, {"groups": ["/guests/sre"]}
    assert await verdicts(sre, *paths, group_paths="expand") == ["ran", "denied"]


@pytest.mark.parametrize(
    ("name", "claims"),
    [
        ("https://example.com/groups", {"https://example.com/groups": ["contractors"]}),
        (["access", "mcp.example", "roles"], {"access": {"mcp.example": {"roles": "contractors"}}}),
    ],
)
async def test_a_claim_with_dots_in_its_name_is_found(verdicts, name, claims):
    assert await verdicts(NOT_CONTRACTORS, claims, {}, groups_claim=name) == ["denied", 401]


async def test_a_wrong_audience_is_logged_a_few_times_with_both_values(verdicts, caplog):
    tokens = [{"aud": f"account\n{number}"} for number in range(20)]
    assert set(await verdicts(EVERYONE, *tokens)) == {401}
    line, _, _ = caplog.messages
    assert "aud 'account\\n0'" in line and f"needs aud {RESOURCE!r}" in line
