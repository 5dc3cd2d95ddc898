"""The page in Chromium: two people and an agent, on two replicas that share PostgreSQL."""

import asyncio
import re
import shutil

import pytest
from playwright.async_api import async_playwright, expect

from hookhost import Host
from support import PATIENCE, need, run
from support.http import Poster, Replica, new_console_token, new_token, serve

pytestmark = [pytest.mark.anyio, pytest.mark.slow]
HOSTILE = "<img src=x onerror=alert(1)>\u202etxt.exe"
CONFIG = """
[host]
store = "{store}"
[console]
[approval]
tools = ["deploy"]
remember = ["deploy"]
approvers = ["sre"]
self_approval = false
aliases = {{}}
[commands.deploy]
description = "Deploy."
argv = ["true", "{{old_string}}", "{{new_string}}"]
args.old_string = {{ type = "string" }}
args.new_string = {{ type = "string" }}
[commands.look]
description = "Look."
argv = ["true", "{{path}}"]
args.path = {{ type = "string" }}
"""
# The page's pauses between polls are most of the test's time.
HURRY = (
    "const real = setTimeout; window.setTimeout = (run, ms) => real(run, ms <= 3000 ? ms / 4 : ms);"
)
# Clicks in the same task as the change, so that no machine is too slow for the test.
CLEAR_AND_CLICK = """() => {
  const named = (text) => [...document.querySelectorAll("button")].find((b) => b.innerText == text);
  const sent = [], real = fetch;
  window.fetch = (path, options) => (options.method && sent.push(path), real(path, options));
  named("Clear decided").click();
  named("Approve").click();
  return sent;
}"""


async def test_two_people_decide_an_agents_calls(postgres, config, tmp_path):
    chromium = need(shutil.which("chromium") or shutil.which("google-chrome"), "Chromium")
    config(CONFIG.format(store=postgres.new_store()))
    expect.set_options(timeout=PATIENCE * 1000)
    with Replica() as two:
        async with async_playwright() as playwright, serve(host := Host.load()) as one:
            browser = await playwright.chromium.launch(executable_path=chromium)
            tokens = [await new_console_token(host, name, "sre") for name in ("ann", "bob")]
            agent = Poster(two.url, await new_token(host, "bob"))
            faults, origins = [], [url.removesuffix("mcp") for url in (one, two.url)]

            async def sign_in(url, token, **options):
                page = await (await browser.new_context(**options)).new_page()
                page.set_default_timeout(PATIENCE * 1000)
                await page.add_init_script(HURRY)
                page.on("pageerror", faults.append)
                page.on("console", lambda m: "Security Policy" in m.text and faults.append(m.text))
                page.on("request", lambda r: r.url.startswith(tuple(origins)) or faults.append(r))
                await page.goto(url)
                await page.get_by_label("Console token").fill(token)
                await page.keyboard.press("Enter")
                return page

            async def deploy(new):
                return await agent.call("deploy", {"old_string": "a\nb", "new_string": f"a\n{new}"})

            def button(within, name):
                return within.get_by_role("button", name=name, exact=True)

            ann = await sign_in(f"{origins[0]}console", tokens[0])
            await expect(ann.get_by_text("Nothing waits for you.")).to_be_visible()
            looked = await agent.call("look", {"path": HOSTILE})
            asked = (await deploy(HOSTILE))["_meta"]["hookhost/audit_id"]
            await deploy("c")
            await deploy("d" * 9000)

            # They come without a reload, with their text as text.
            cards = ann.get_by_role("article")
            await expect(cards).to_have_count(3)
            first, second = (cards.filter(has_text=text) for text in ("+ <img", "+ c"))
            third = cards.filter(has=ann.locator(".ask", has_text="d" * 99))
            await expect(first.locator(".added mark")).to_have_text(r"\u202e")
            await expect(first.get_by_role("complementary")).to_contain_text("look")
            await expect(third).to_contain_text("Some of this is left out")
            await button(third, "Show all that the log keeps").click()
            await expect(third).to_contain_text("d" * 9000)
            assert await ann.locator("main img").count() == 0

            # A link survives signing in. Bob's own agent asked, so he can only veto.
            phone = {"viewport": {"width": 360, "height": 700}}
            bob = await sign_in(f"{origins[1]}console/approvals/{asked}", tokens[1], **phone)
            await expect(bob.get_by_role("article")).to_contain_text("You cannot approve this.")
            assert await button(bob, "Approve").count() == 0
            assert await bob.evaluate("document.documentElement.scrollWidth <= innerWidth")
            places = [await card.evaluate("e => e.offsetTop") for card in (second, third)]
            await bob.get_by_label("Reason").fill("Not today")
            await bob.keyboard.press("Enter")
            await expect(first).to_contain_text("Vetoed by bob")
            assert "Not today" in (await deploy(HOSTILE))["content"][0]["text"]

            # A decided card stays in place, and a button that has just moved does nothing.
            assert [await card.evaluate("e => e.offsetTop") for card in (second, third)] == places
            await expect(ann.locator("[aria-disabled]")).to_have_count(0)
            assert await ann.evaluate(CLEAR_AND_CLICK) == []

            await expect(ann.locator("[aria-disabled]")).to_have_count(0)
            await button(second, "Approve").focus()
            await ann.keyboard.press("Tab")
            await ann.keyboard.press("Enter")
            await expect(second).to_contain_text("Approved by ann")
            assert not (await deploy("c")).get("isError")
            await ann.get_by_role("button", name="Withdraw the approval of deploy").click()
            await expect(ann.get_by_text("Approved for a session")).to_have_count(0)

            # While Ann's page hears nothing, the call that she is reading is decided.
            await ann.route("**/api/state", lambda route: route.abort())
            await expect(ann.get_by_role("alert").first).to_contain_text("cannot be reached")
            await bob.get_by_role("link", name="Waiting").first.click()
            await button(bob, "Veto").click()
            await expect(bob.get_by_role("article")).to_contain_text("Vetoed by bob")
            await button(third, "Approve").click()
            await expect(third).to_contain_text(re.compile("Vetoed by bob.*did not count"))
            await ann.unroute("**/api/state")

            await bob.get_by_role("link", name="Freeze", exact=True).click()
            await bob.get_by_label("Tool or glob").fill("lo*")
            await button(bob, "Freeze these calls").dblclick()
            await ann.get_by_role("link", name="Activity").click()
            await expect(ann.locator("#frozen")).to_have_text("Frozen: calls to lo*. Details")
            await expect(ann.locator(".verdict")).to_contain_text("Verified")
            await agent.call("look", {"path": "later.txt"})
            await expect(ann.get_by_role("row").nth(1)).to_contain_text("freeze) true later.txt")
            await bob.get_by_role("button", name="Lift the freeze on").click()
            await button(bob, "Lift the freeze").click()
            await expect(bob.get_by_text("Nothing is frozen.")).to_be_visible()

            await ann.get_by_label("Text in arguments").fill("onerror")
            await ann.get_by_label("Tool", exact=True).fill("look")
            await ann.keyboard.press("Enter")
            await expect(ann.get_by_text("That is all: 1 call.")).to_be_visible()
            await ann.get_by_role("link", name="look").click()
            await expect(ann.locator(".arguments pre")).to_have_text(
                HOSTILE.replace("\u202e", r"\u202e")
            )
            async with ann.expect_download() as download:
                await button(ann, "Download receipt").click()
            await (await download.value).save_as(receipt := tmp_path / "call.tlog-proof")
            key = (await asyncio.to_thread(run, "key")).stdout.strip()
            checked = await asyncio.to_thread(run, "verify-receipt", receipt, "--key", key)
            assert checked.returncode == 0
            assert looked["_meta"]["hookhost/audit_id"] in checked.stdout
            await ann.locator("a[href*='session?']").click()
            await expect(ann.get_by_role("region", name="Summary")).to_contain_text("by ann")

            await button(ann, "Sign out").click()
            await expect(ann.get_by_label("Console token")).to_be_visible()
            await browser.close()
    assert faults == []
