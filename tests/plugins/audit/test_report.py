"""`hookhost report`, as text and in a real browser."""

import html
import json
import re
import shutil
import subprocess
import time
from unittest import mock

import pytest

from hookhost import Denied, hookimpl
from support import PATIENCE, need
from support.audit import command, make_calls, output, sql

HOSTILE = "</td></script><img src=x onerror=\"document.title='owned'\">\u202e"


class Guard:
    @hookimpl
    async def check_call(self, call):
        if call.tool == "change":
            raise Denied(HOSTILE, code="frozen")


@pytest.fixture
def page(tmp_path):
    return tmp_path / "audit.html"


def words(page):
    body = re.sub(r"<(style|script|title)>.*?</\1>", "", page.read_text("utf-8"), flags=re.DOTALL)
    return " ".join(html.unescape(re.sub(r"<[^>]*>", " ", body)).split())


def test_the_page_has_every_figure_and_takes_the_filters(store_location, config, page, tmp_path):
    config(f"[host]\nstore = '{store_location}'")
    ops = ("change", {}, {"actor": "ops-lead"})
    make_calls("look", "look", ops, plugins=[Guard], store=store_location)
    (saved := tmp_path / "saved").write_text(output("checkpoint"), encoding="utf-8")
    assert output("report", "-o", page, "--checkpoint", saved).startswith("VERIFIED\n")
    assert page.stat().st_mode & 0o777 == 0o600
    for part in (
        "VERIFIED All 6 records",
        "continues the saved checkpoint of 6 records",
        output("key").strip(),
        "Calls over time 2 ok 1 refused",
        "Top tools look 2 change 1",
        "Top actors mcp-user 2 ops-lead 1",
        "Refusals by cause frozen (guard) 1",
        "Slowest All tools 2 ",
    ):
        assert part in words(page)
    output("report", "-o", page, "--tool", "look")
    assert "Top actors mcp-user 2 Refusals" in words(page)
    output("report", "-o", page, "--tool", "none")
    assert "0 calls" in words(page)


def test_approvals_are_counted_and_follow_the_filters(config, page):
    config("[commands.deploy]\ndescription = 'Deploy.'\nargv = ['true']\n[approval]\nwrites = true")
    assert command("call", "deploy").returncode == 1
    output("report", "-o", page)
    assert "Calls over time 1 held " in words(page) and "No call was refused" in words(page)
    output("veto", json.loads(output("approvals", "--json"))[0]["id"])
    for tool, shown in (("deploy", "vetoed (terminal) 1"), ("look", "Nobody was asked")):
        output("report", "-o", page, "--tool", tool)
        assert f"Approvals {shown}" in words(page)


def test_charts_cover_everything_and_the_table_the_newest(page):
    with mock.patch("time.time", return_value=time.time() - 400 * 86400):
        (oldest,) = make_calls("change")
    ids = make_calls(*["look"] * 600)
    output("report", "-o", page)
    text = page.read_text("utf-8")
    assert "Top tools look 600 change 1" in words(page) and "busiest 7 days" in words(page)
    assert (text.count("<tr data-outcome"), ids[-1] in text, oldest in text) == (500, True, False)
    assert len(text) < 300_000


@pytest.mark.parametrize(
    "record",
    [
        "'{'",
        "json_set(record, '$.time', 'x')",
        "json_set(record, '$.duration_us', 'x', '$.tool', 5)",
    ],
)
def test_a_tampered_log_still_gets_a_page_that_says_so(page, record):
    make_calls("look", "change")
    sql(f"UPDATE audit_log SET record = {record} WHERE position = 2")
    assert command("report", "-o", page).returncode == 1
    assert "TAMPERED Record 2" in words(page) and "change" in words(page)


def test_a_log_that_cannot_be_checked_is_not_called_verified(page, home):
    assert command("report", "-o", page).returncode == 2 and not page.exists()
    make_calls("look")
    assert "not an HTML file" in command("report", "-o", home / "hookhost.db").stderr
    shutil.rmtree(home / "keys")
    assert command("report", "-o", page).returncode == 2
    assert "NOT CHECKED" in words(page) and "VERIFIED" not in words(page)


DRIVER = """
<iframe src="audit.html"></iframe><pre></pre><script>
onload = () => {
  const view = frames[0], page = view.document;
  const shown = (id, value) => {
    page.getElementById(id).value = value;
    page.getElementById(id).dispatchEvent(new Event("input"));
    return [...page.querySelectorAll("#calls tbody tr")].filter((row) => row.offsetHeight).length;
  };
  document.querySelector("pre").textContent = JSON.stringify({
    title: page.title,
    text: page.body.innerText,
    loaded: view.performance.getEntriesByType("resource").length,
    foreign: page.querySelectorAll("img, [src], [href], [onerror]").length,
    styled: view.getComputedStyle(page.body).display,
    rows: [shown("words", "LOOK mcp-user"), shown("words", ""), shown("outcome", "refused")],
  });
};
</script>
"""


def test_in_a_browser_hostile_text_is_text_and_the_table_filters(page, tmp_path):
    browser = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    hostile = (HOSTILE, {HOSTILE: HOSTILE}, {"actor": HOSTILE})
    make_calls("look", "look", "change", hostile, plugins=[Guard])
    output("report", "-o", page)
    (tmp_path / "driver.html").write_text(DRIVER, encoding="utf-8")
    options = (
        "--headless --no-sandbox --allow-file-access-from-files --disable-background-networking "
        "--no-first-run --dump-dom"
    )
    done = subprocess.run(
        [
            browser,
            *options.split(),
            f"--user-data-dir={tmp_path / 'profile'}",
            tmp_path / "driver.html",
        ],
        capture_output=True,
        encoding="utf-8",
        timeout=PATIENCE,
    )
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", done.stdout, re.DOTALL)[1]))
    assert seen.pop("text").count(HOSTILE[:-1] + r"\u202e") >= 3
    assert seen == {
        "title": "Audit report: VERIFIED",
        "loaded": 0,
        "foreign": 0,
        "styled": "grid",
        "rows": [2, 4, 1],
    }
