"""Policies that come in packages."""

import json
import sys

import pytest

from hookhost import HookhostError
from support import run
from support.policies import ALL, forbid, permit

NO_WORK = forbid('resource.name == "work"', '@id("acme-no-work")')
PACKAGE = """
import pathlib
from importlib import resources

FOLDER = pathlib.Path(__file__).parent
FILE = FOLDER / "rules.cedar"
TEXT, RESOURCE, MANY = str(FILE), resources.files(__name__) / "rules.cedar", [FILE, FOLDER]
RELATIVE, ABSENT, NUMBER = "rules.cedar", FOLDER / "absent.cedar", 1

def files():
    yield FILE
"""


@pytest.fixture
def offer(tmp_path, monkeypatch):
    """Installs a package whose pack `acme` is at the given entry point."""
    site = tmp_path / "site"
    (site / "acme_rules").mkdir(parents=True)
    (site / "acme_rules/__init__.py").write_text(PACKAGE)
    monkeypatch.syspath_prepend(site)

    def install(target, text=NO_WORK, package="acme_rules"):
        (site / "acme_rules/rules.cedar").write_text(text)
        (info := site / f"{package}-1.dist-info").mkdir(exist_ok=True)
        (info / "METADATA").write_text(f"Name: {package}\nVersion: 1\n")
        (info / "entry_points.txt").write_text(f"[hookhost.policies]\nacme = acme_rules{target}\n")

    yield install
    sys.modules.pop("acme_rules", None)


@pytest.mark.parametrize(
    "target", ["", ":FOLDER", ":FILE", ":TEXT", ":RESOURCE", ":MANY", ":files"]
)
async def test_a_pack_is_whatever_names_its_files(governed, offer, target):
    offer(target)
    async with governed(ALL, packs=["acme"]) as host:
        assert "'acme-no-work'" in (await host.call("work")).text
        assert host.plugins["notes"].lines == ["acme/rules.cedar:1"]


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("", {"packs": ["acne"]}, "No policy pack is named 'acne'. Did you mean 'acme'"),
        (":RELATIVE", {"packs": ["acme"]}, "not an absolute path"),
        (":ABSENT", {"packs": ["acme"]}, "Cannot read the policy pack 'acme'.*absent.cedar"),
        (":NUMBER", {"packs": ["acme"]}, "not a file"),
        (":nothing", {"packs": ["acme"]}, "Cannot read the policy pack 'acme'"),
        ("", {"packs": ["acme"], "disable": ["acme-no-wrok"]}, "Did you mean 'acme-no-work'"),
    ],
)
def test_a_fault_stops_the_start(governed, offer, target, settings, message):
    offer(target)
    with pytest.raises(HookhostError, match=message):
        governed(ALL, **settings)


def test_one_package_cannot_replace_the_pack_of_another(governed, offer):
    offer(":FILE")
    offer(":TEXT", package="other")
    with pytest.raises(HookhostError, match="Two policy packs are named 'acme'"):
        governed(ALL, packs=["acme"])


async def test_a_permit_that_widens_the_users_own_is_named_and_can_be_switched_off(
    governed, offer, caplog
):
    offer("", ALL)
    for own in forbid("false"), permit("false", "@approval"):
        async with governed(own, packs=["acme"]):
            assert not caplog.text
    async with governed(permit("resource.read_only"), packs=["acme"]) as host:
        assert not (await host.call("work")).is_error
        assert "permits every call" in caplog.text and 'disable = ["all"]' in caplog.text
        assert "warning" in [finding.status for _, finding in await host.check_health()]
    async with governed(permit("resource.read_only"), packs=["acme"], disable=["all"]) as host:
        assert (await host.call("work")).error_code == "denied"


def test_a_new_user_is_protected_and_can_read_the_rules(governed, places):
    assert "hookhost install claude-code --hooks" in run("init", "--pack", "coding").stdout
    assert run("policy", "validate").stdout == "No findings.\n"
    done = run("policy", "check", "Read", "file_path=~/.ssh/id_ed25519", "--json")
    report = json.loads(done.stdout)
    assert (done.returncode, report["decision"]) == (1, "deny")
    assert report["effects"][0]["details"]["home_path"] == ".ssh/id_ed25519"
    assert f'@id("{report["policies"][0]}")' in run("policy", "show").stdout
