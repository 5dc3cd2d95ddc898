"""`export` and `erase` reach what other tools were told about a subject."""

import asyncio
import json

from support.audit import TOOLS, command, on_disk, output, sql
from support.context import open_memory


def prepare(home, subject="user-1"):
    async def use():
        async with open_memory(str(home / "hookhost.db"), *TOOLS) as memory:
            memory.grant(subject)
            await memory.ingest({"email": "zoë@example.com", "boss": "bob@example.com"}, subject)
            for text in ("To ZOË@example.com", "user-1", "Ms Quill", "user-12", "bob@example.com"):
                await memory.host.call("change", {"text": text})

    asyncio.run(use())


def texts(done):
    calls = json.loads(done.stdout)["mentions"]["calls"]
    return [call["content"]["arguments"]["text"] for call in calls]


def test_a_subjects_address_in_an_ordinary_call_is_exported_and_erased(home):
    prepare(home)
    done = command("export", "user-1")
    assert texts(done) == ["To ZOË@example.com", "user-1"]
    assert "--mentions" in done.stderr and "not sought: bob@example.com" in done.stderr
    assert len(texts(command("export", "user-1", "--mentions", "quill"))) == 3

    said = output("erase", "user-1", "--mentions", "quill", "--yes")
    assert "content of 3 calls" in said and "not sought: bob@example.com" in said
    left = on_disk(home)
    assert not any(text.encode() in left for text in ("ZOË@", "zoë@", "Quill", "quill"))
    assert b"user-12" in left and b"bob@example.com" in left
    assert output("verify").startswith("VERIFIED")


def test_a_damaged_log_does_not_keep_the_facts_and_the_error_names_the_next_step(home):
    prepare(home, "7")
    sql("DELETE FROM audit_content")
    done = command("erase", "7", "--yes")
    assert done.returncode == 2 and "Erased 7: 1 entry" in done.stdout
    assert "hookhost erase 7 '--mentions=zoë@example.com'" in done.stderr
