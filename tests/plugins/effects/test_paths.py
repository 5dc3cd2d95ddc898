"""A path is judged as the tool will resolve it."""

import importlib.metadata
import os
import unicodedata

import pytest

from hookhost import Effect, HookhostError, Host, hookimpl
from hookhost.testing import make_host, stub_tool
from hookhost_effects import Effects
from support.effects import effects_of


def shown(effects):
    """Each as its kind and its path from the project, or else from the home."""
    return {
        f"{e.kind} {e.details['project_path'] or '~/' + e.details['home_path']}" for e in effects
    }


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("src/a.py", {"src/a.py"}),
        ("src/../README.md", {"README.md"}),
        ("./src//new/deep.py", {"src/new/deep.py"}),
        ("~/.ssh/id_ed25519", {"~/.ssh/id_ed25519"}),
        ("../.ssh/id_ed25519", {"~/.ssh/id_ed25519"}),
        ("../shop2/a", {"~/shop2/a"}),
        ("file://{project}/%2Eenv", {".env"}),
        ("FILE://localhost{project}/.env", {".env"}),
        ("/{project}/.env", {".env"}),
        ("src/secret", {"src/secret", ".env"}),
        ("src/dangling", {"src/dangling", "~/not-yet"}),
        ("src/keys/new", {"src/keys/new", "~/.ssh/new"}),
        ("src/keys/../.bashrc", {"src/.bashrc", "~/.bashrc"}),
        ("src/loop/../secret", {"src/secret", ".env"}),
        (".e*", {".e*", ".env"}),
        ("*/*.py", {"*/*.py", "src/a.py"}),
    ],
)
def test_every_reading_of_a_path_counts(places, path, expected):
    os.symlink("../.env", "src/secret")
    os.symlink("../../not-yet", "src/dangling")
    os.symlink("../../.ssh", "src/keys")
    os.symlink("loop", "src/loop")
    effects = effects_of("write_file", {"path": path.format(project=places.project)})
    assert shown(effects) == {f"write {each}" for each in expected}
    assert all(os.path.isabs(effect.target) for effect in effects)


def test_a_name_in_another_unicode_form_is_the_same_file(places):
    os.symlink(".env", "café")
    other = unicodedata.normalize("NFD", "café")
    assert "read .env" in shown(effects_of("read_file", {"path": other}))


def test_a_project_behind_a_link_is_the_project(places):
    os.symlink("shop", "../link")
    effects = effects_of("read_file", {"path": "src/a.py"}, settings={"project": "~/link"})
    assert shown(effects) == {"read src/a.py"}


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("read_multiple_files", {"paths": ["a", ".env"]}, {"read a", "read .env"}),
        ("move_file", {"source": "a", "destination": "b"}, {"read a", "delete a", "write b"}),
        ("rename", {"oldPath": "a", "newPath": "b"}, {"read a", "delete a", "write b"}),
        ("copy", {"from": "a", "to": "src"}, {"read a", "write src", "write src/a"}),
        ("edit_file", {"path": "a", "edits": [{"oldText": "x"}]}, {"read a", "write a"}),
        ("push", {"files": [{"path": "a", "content": "b"}]}, {"read a", "write a"}),
        ("delete_file", {"file_name": "a"}, {"delete a"}),
        ("convert", {"input_file": "a", "output_file": "b"}, {"read a", "write b"}),
        ("git_status", {"repo_path": "."}, {"read ."}),
        ("book_flight", {"destination": "Paris"}, set()),
        ("compile", {"source": "int main() {\n}"}, set()),
        ("compile", {"source": "\n/../.env"}, {"read .env"}),
        ("search", {"path": "src", "exclude_paths": [".env"]}, {"read src"}),
    ],
)
def test_effects_are_inferred_from_ordinary_names(places, name, arguments, expected):
    assert shown(effects_of(name, arguments)) == expected


def test_a_format_in_the_schema_marks_a_path(places):
    schema = {"type": "object", "properties": {"what": {"type": "string", "format": "file-path"}}}
    effects = effects_of("look", {"what": ".env"}, input_schema=schema, read_only=True)
    assert shown(effects) == {"read .env"}


def test_only_an_argument_that_the_tool_has_moves_its_working_directory(places):
    schema = {"type": "object", "properties": {"cwd": {}, "path": {}}}
    arguments = {"cwd": "src", "path": "README.md"}
    assert shown(effects_of("write", arguments, input_schema=schema)) == {"write src/README.md"}
    assert shown(effects_of("write", arguments)) == {"write README.md"}


def test_the_config_replaces_what_would_be_inferred(places):
    tools = {"wo*": {"write": ["jobs.out"]}, "work": {"delete": ["old"]}}
    arguments = {"path": ".env", "jobs": [{"out": "a"}, {"out": ["b"]}], "old": 7}
    effects = effects_of("work", arguments, settings={"tools": tools})
    assert shown(effects) == {"write a", "write b", "delete 7"}


def test_a_misspelt_tool_or_argument_stops_the_start(places):
    schema = {"type": "object", "properties": {"recipients": {}}}
    for tools, meant in [({"mail": {"send": ["recipents"]}}, "recipients"), ({"mial": {}}, "mail")]:
        with pytest.raises(HookhostError, match=f"Did you mean '{meant}'"):
            effects_of("mail", {}, settings={"tools": tools}, input_schema=schema)


def test_the_effects_of_other_plugins_are_resolved_too(places):
    class Mine:
        @hookimpl
        def describe_call(self, call):
            return [Effect("read", "~/shop/src/../.env")]

    assert shown(effects_of("work", {}, plugins=[Mine])) == {"read .env"}


@pytest.mark.parametrize("path", ["a\0b", "a/" * 3000])
def test_what_cannot_be_a_path_is_refused(places, path):
    with pytest.raises(HookhostError, match="4,096"):
        effects_of("read_file", {"path": path})


def test_facts_tell_where_a_path_lies(places, home):
    def having(fact, *paths):
        effects = effects_of("read", {"paths": list(map(str, paths))})
        return [effect.details[fact] for effect in effects]

    inner, outer = places.temporary / "x", places.home.parent
    assert having("temporary", inner, "src", "~/notes", outer) == [True, False, False, False]
    assert having("hookhost_file", home / "hookhost.toml", "README.md") == [True, False]
    assert having("hookhost_secret", home / "keys/a", home / "hookhost.toml") == [True, False]


async def reached(name, arguments, details=None):
    class Mine:
        @hookimpl
        def describe_call(self, call):
            return None if details is None else [Effect("read", ".", details)]

    async with make_host(Effects, Mine, stub_tool(name)) as host:
        call, inside = await host.describe(name, arguments), host.plugins["effects"].inside
        return shown(each for effect in call.effects for each in inside(effect, lambda *_: True))


async def test_an_effect_on_a_folder_reaches_what_is_inside(places):
    os.symlink("../../.ssh", "src/keys")
    assert {"read .env", "read ~/.ssh/id_ed25519"} <= await reached("zip", {"source": "."})
    assert "read .env" in await reached("read_files", {"glob": "**/.e*"})
    assert await reached("delete", {"path": "src"}) == {"delete src/a.py", "delete src/keys"}
    assert "write lib/a.py" in await reached("move", {"source": "src", "destination": "lib"})
    assert await reached("list_directory", {"path": "."}) == set()


@pytest.mark.parametrize(
    ("details", "reaches"),
    [
        ({}, True),
        ({"include": ["*.py"]}, False),
        ({"include": [".e*"]}, True),
        ({"exclude": [".env"]}, False),
        ({"skips": ["hidden"]}, False),
        ({"skips": ["ignored"]}, False),
        ({"matching": "def main"}, False),
        ({"matching": "^TOK"}, True),
        ({"matching": "(not valid"}, True),
    ],
)
async def test_a_search_reaches_only_what_it_would_show(places, details, reaches):
    os.mkdir(".git")
    (places.project / ".gitignore").write_text(".env*\n")
    assert ("read .env" in await reached("work", {}, details)) is reaches


async def test_a_folder_too_large_to_look_through_is_unknown(places, monkeypatch):
    monkeypatch.setattr("hookhost_effects._folders.MAX_ENTRIES", 2)
    async with make_host(Effects, stub_tool("delete")) as host:
        (effect,) = (await host.describe("delete", {"path": "."})).effects
        (last,) = host.plugins["effects"].inside(effect, lambda *_: False)
    assert last.details["unknown"]


async def test_a_policy_file_is_guarded_from_the_edit_that_names_it(places, config, home):
    pytest.importorskip("cedarpy")
    (home / "new.cedar").write_text("permit (principal, action, resource);")

    async def is_guarded():
        await host.tools_for()
        call = await host.describe("write", {"path": str(home / "new.cedar")})
        return call.effects[0].details["hookhost_file"]

    config("[effects]\n")
    async with Host.load(plugins=[stub_tool("write")], follow=True) as host:
        assert not await is_guarded()
        config("[effects]\n[policy]\nfiles = ['new.cedar']\n")
        assert await is_guarded()


def test_the_package_of_an_installed_plugin_is_guarded(places):
    package = importlib.metadata.distribution("hookhost")
    record = next(file for file in package.files if file.name == "entry_points.txt")
    (effect,) = effects_of("write", {"path": os.path.realpath(record.locate())})
    assert effect.details["hookhost_file"]
