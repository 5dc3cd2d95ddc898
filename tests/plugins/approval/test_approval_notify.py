"""`[approval] notify`, against a receiver on loopback."""

import asyncio
import json
import queue
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from hookhost import Caller, HookhostError, hookimpl
from hookhost.testing import make_host, stub_tool
from hookhost_approval import Approval
from support import PATIENCE, run, wait_for


@pytest.fixture
def receiver(monkeypatch):
    """It answers with its `statuses` and then with 200, once `may_answer` is set."""

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            server.posts.put(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
            server.may_answer.wait(PATIENCE)
            self.send_response(server.statuses.pop(0) if server.statuses else 200)
            self.send_header("Retry-After", "0")
            self.end_headers()

        def log_message(self, *_):
            pass

    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.posts, server.statuses, server.may_answer = queue.Queue(), [], threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/services/s3cret"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.may_answer.set()
        server.shutdown()


class Console:
    def link(self, request_id):
        return f"https://tools.example.com/console/#{request_id}"

    @hookimpl
    async def check_call(self, call):
        call.require_approval(f"It writes {call.arguments['path']}.")


async def test_each_new_request_is_posted_once_as_text_with_a_link(receiver, caplog):
    receiver.statuses += [429, 200, 404]
    config = {"approval": {"notify": receiver.url}}
    async with make_host(Approval, Console, stub_tool("save"), config=config) as host:
        caller = Caller(actor="<!channel> @here <https://example.org|x> & co")
        for path in ("private/a", "private/a", "private/b"):
            await host.call("save", {"path": path}, caller=caller)
        first, second = await host.plugins["approval"].waiting()
        receiver.may_answer.set()  # Only now, so no call has waited for it.
        await asyncio.to_thread(wait_for, lambda: "answered 404" in caplog.text)
    posts = list(receiver.posts.queue)
    assert [post["text"].rpartition("#")[2] for post in posts] == [first.id, first.id, second.id]
    who, how = (block["text"] for block in posts[0]["blocks"])
    assert who["type"] == "plain_text" and "&amp; co asks to run save." in who["text"]
    assert how["text"].startswith(f"<{Console().link(first.id)}|")
    assert not any(part in posts[0]["text"] for part in ("<", "@here", "://example.org"))
    assert "private" not in json.dumps(posts) and "s3cret" not in caplog.text


def test_a_command_ends_without_waiting_and_still_delivers(receiver, config):
    receiver.statuses += [503]
    tool = "[commands.deploy]\nargv = ['true']"
    config(f"{tool}\n[approval]\ntools = ['deploy']\nnotify = '{receiver.url}'")
    assert run("call", "deploy").returncode == 1
    receiver.may_answer.set()
    for _ in ("the first try", "the second, after the command has ended"):
        assert "hookhost approve " in receiver.posts.get(timeout=PATIENCE)["text"]


@pytest.mark.parametrize("url", ["example.com/s3cret", "file:///s3cret", "https://[s3cret", ""])
def test_a_bad_url_is_refused_and_not_quoted(url):
    with pytest.raises(HookhostError, match="notify must be") as refused:
        make_host(Approval, config={"approval": {"notify": url}})
    assert "s3cret" not in str(refused.value)
