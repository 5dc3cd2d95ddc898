"""The generated pages of the manual say what the code does."""

import runpy

import pytest

from support import ROOT

GENERATOR = runpy.run_path(str(ROOT / "docs/generate.py"))


def test_every_config_key_has_a_meaning_and_every_meaning_a_key():
    keys = {
        f"{table}.{key}"
        for table, kind in GENERATOR["config_tables"]().items()
        for key in ["_", *(field.alias for field in GENERATOR["fields"](kind))]
    }
    explained = {
        f"{table}.{key}"
        for table, lines in GENERATOR["meanings"]().items()
        for key, line in lines.items()
        if line.strip() and "\n" not in line
    }
    assert keys - explained == set(), "give each one line in docs/config-keys.toml"
    assert explained - keys == set(), "remove these from docs/config-keys.toml"


@pytest.mark.parametrize("page", GENERATOR["PAGES"], ids=lambda page: page.name)
def test_a_generated_page_is_up_to_date(page):
    fresh = GENERATOR["PAGES"][page]()
    assert page.read_text(encoding="utf-8") == fresh, "run `python docs/generate.py`"
