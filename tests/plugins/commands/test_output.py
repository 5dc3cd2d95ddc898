"""What the model is shown of a program's output."""

import asyncio
import random
import re
import string
import tracemalloc

import pytest

from hookhost import Caller
from hookhost.testing import call_tool, make_host
from hookhost_commands import Commands
from hookhost_commands._output import Output
from hookhost_screen import Screen

BODY = "".join(random.Random(1).choices(string.ascii_letters + string.digits, k=320))
TOKEN = "ghp_" + BODY[:36]
BEGIN, END = (f"-----{word} PRIVATE KEY-----" for word in ("BEGIN", "END"))
CODES = (
    "\x1b[1;31mred\x1b[0m \x1b[38:2::1:2:3mé\x1b(B\x1b[m \x1b]0;title\x07\x1b[2K\x1b[?25l"
    "\x1b]8;;https://example.com\x1b\\link\x1b]8;;\x1b\\ b\bb_\bo\x9b0mld\x07\x1b7\t\0\r\n"
)


def script(text, **command):
    config = {"commands": {"t": {"argv": ["sh", "-c", text], **command}}}
    return call_tool([Commands, Screen], "t", config=config)


async def shown(chunks, limit=2**20, *, redact=None, interrupted=False):
    output = Output(limit)
    for chunk in chunks:
        output.receive(chunk)
    return (await output.shown(redact or make_host().redact, interrupted=interrupted)).text


def test_long_output_keeps_its_first_and_last_lines():
    result = script("seq 100000; seq 100000 >&2; echo FAILED; exit 1", max_output=40)
    assert "output:\n1\n2\n3\n4\n5\n6\n7\n8\n9\n[... 588864 bytes left out ...]\n" in result.text
    assert (
        "...]\n99999\n100000\nFAILED\n" in result.text
        and "...]\n99998\n99999\n100000\n" in result.text
    )


@pytest.mark.parametrize("chunk", [b"x" * 65536, b"\x1b]" + b"x" * 65534, b"line\n" * 13107])
async def test_memory_is_bounded(chunk):
    tracemalloc.start()
    text = await shown([chunk] * 150, 1000)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert len(text) < 1050 and peak < 2**20


def test_a_timeout_shows_what_was_printed():
    result = script("echo slow >&2; printf 'collected 3\\ntest_a ..'; sleep 60", timeout=1)
    assert result.error_code == "timeout"
    assert result.text.endswith("output:\ncollected 3\ntest_a ..\nStandard error:\nslow\n")


@pytest.mark.parametrize("size", [1, 7, 5000])
@pytest.mark.parametrize("line_end", ["\n", ""])
async def test_terminal_codes_go_wherever_the_chunks_end(size, line_end):
    count = 400 if size > 1 else 2
    data = (CODES.replace("\n", line_end) * count).encode()
    text = await shown(data[n : n + size] for n in range(0, len(data), size))
    assert text == f"red é link bold\t\0\r{line_end}" * count


def test_colour_neither_hides_a_secret_nor_spoils_json():
    printed = f'\x1b[1m{{"key": "{TOKEN[:9]}\x1b[01;31m\x1b[K{TOKEN[9:]}\x1b[m"}}'
    result = script("cat", stdin=printed.replace("{", "{ "), output="json")
    assert result.structured_content == {"key": "[redacted]"}


@pytest.mark.parametrize(
    "secret",
    [
        TOKEN,
        f"Authorization: Bearer {BODY[:30]}",
        f"postgres://app:{BODY[:20]}@db/main",
        "\n".join([BEGIN, *re.findall(".{64}", BODY), END]),
        f"pin {BODY[:10]} {BODY[10:20]} end",
    ],
    ids=["token", "header", "url", "key", "own pattern"],
)
async def test_no_cut_leaves_part_of_a_secret(secret):
    host = make_host(Screen, config={"screen": {"patterns": [r"pin \w+ \w+ end"]}})
    data = f"start {secret} {'- ' * 400}{secret} finish".encode()
    pieces = [BODY[n : n + 4] for n in range(len(BODY) - 3)]
    for half in range(7, len(secret) + 12, 5):
        text = await host.redact(await shown([data], 2 * half, redact=host.redact))
        assert not [piece for piece in pieces if piece in text], text


@pytest.mark.parametrize("start", ["ghp_", "postgres://app:", "Authorization: Bearer "])
async def test_a_secret_that_was_half_printed_is_dropped(start):
    host = make_host(Screen)
    printed = f"a line of earlier output\n{start}{BODY[:7]}".encode()
    text = await host.redact(await shown([printed], redact=host.redact, interrupted=True))
    assert text.startswith("a line of") and BODY[:3] not in text


async def test_a_long_command_shows_that_it_is_alive(tmp_path):
    reports = []

    async def progress(done, total, message):
        reports.append((done, message))
        await asyncio.to_thread((tmp_path / "seen").touch)

    wait = "echo one; echo two >&2; until [ -e seen ]; do sleep 0.05; done"
    config = {"commands": {"t": {"argv": ["sh", "-c", wait], "cwd": str(tmp_path)}}}
    async with make_host(Commands, config=config) as host:
        assert not (await host.call("t", caller=Caller(progress=progress))).is_error
    assert reports[0] == (1, "Running for 1 s. Lines of output: 2.")
