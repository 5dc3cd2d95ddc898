"""What is inferred from names that are less plain than `read_file` and `path`."""

import os

import pytest

from support.effects import effects_of


def shown(name, arguments):
    schema = {"type": "object", "properties": {key: {} for key in arguments}}
    effects = effects_of(name, arguments, input_schema=schema)
    return {
        str(effect).replace(f"{os.getcwd()}/", "").replace(os.getcwd(), ".") for effect in effects
    }


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("diff", {"file1": "a", "file_b": "b", "path_2": "c"}, "read a, read b, read c"),
        ("read", {"path_to_file": "a", "fileToRead": "b"}, "read a, read b"),
        ("read", {"file_list": ["a"], "file_type": "b"}, "read a"),
        ("get", {"url_to_fetch": "https://a.test", "url": "x@b.test"}, "send a.test, send b.test"),
        ("write_files", {"files": {"a": "text"}}, "write a"),
        ("format", {"source_file": "a"}, "read a, write a"),
        ("format", {"source_file": "a", "output_file": "b"}, "read a, write b"),
        ("download_read_file", {"path": "a"}, "read a, write a"),
        ("create_archive", {"paths": ["a"], "output_path": "b"}, "read a, write a, write b"),
        ("remove_noise", {"input_path": "a"}, "read a, delete a"),
        ("remove_noise", {"output_path": "b"}, "write b, delete b"),
        ("post_status", {"channel": "general"}, "send general"),
        ("get_post", {"channel": "general"}, ""),
    ],
)
def test_names(places, name, arguments, expected):
    assert shown(name, arguments) == set(filter(None, expected.split(", ")))


@pytest.mark.parametrize(("name", "reads_inside"), [("find_in_files", True), ("find_files", False)])
def test_a_search_of_contents_reaches_the_files_inside(places, name, reads_inside):
    [effect] = effects_of(name, {"path": "."})
    assert effect.details["recursive"] is reads_inside


@pytest.mark.parametrize(
    ("name", "arguments", "expected"),
    [
        ("git_git_add", {"files": ["a.py"]}, "run git add -- a.py, read src/a.py, read src"),
        ("git_commit", {"message": "x"}, "run git commit, read src"),
        ("git_create_branch", {"branch_name": "x"}, "run git branch, read src"),
        ("git_show", {"revision": "HEAD:./a"}, "run git show HEAD:./a, read src/a, read src"),
        ("git_reset", {"mode": "hard"}, "write src"),
        ("git_checkout", {"branch_name": "x"}, "write src"),
    ],
)
def test_a_git_tool_is_judged_as_its_command_line(places, name, arguments, expected):
    assert shown(name, {"repo_path": "src", **arguments}) == set(expected.split(", "))
