"""Tells a chat channel of each new request.

A child process does the posting. It outlives a command or an interceptor, so that these can end
at once, whatever the receiver does.
"""

import asyncio
import contextlib
import json
import logging
import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, Any

from hookhost import Host

from . import _messages
from ._request import Request
from ._show import fit
from ._terminal import terminal_command

_log = logging.getLogger("hookhost.approval")
_MAX_UNSENT = 1000
_LAST_SECONDS = 5


def _escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def _inert(name: str) -> str:
    """Chat servers that ignore `blocks` look for mentions and links in `text`."""
    name = re.sub(r"(?<![A-Za-z0-9])@", "\uff20", fit(name, 128).replace("://", ": //"))
    return name.translate(str.maketrans("<>[]`", "\u2039\u203a()'"))


def _message(request: Request, actor: str, tool: str, link: str | None, command: str) -> Any:
    """For a Slack incoming webhook. Reasons are left out too, since they name effects' targets."""
    asks = f"to run {_inert(tool)}" if request.kind == "call" else "for a review"
    said = _escaped(
        f"{_inert(actor)} asks {asks}. Request {request.id}, open until {request.deadline}."
    )
    step = _escaped(link or f"To decide it, run: {fit(command, 2000)}")
    how: dict[str, Any] = {"type": "plain_text", "text": step, "emoji": False}
    if link:
        how = {"type": "mrkdwn", "text": f"<{step}|Decide it in the console>", "verbatim": True}
    what = {"type": "plain_text", "text": said, "emoji": False}
    return {
        "text": f"{said}\n{step}",
        "blocks": [{"type": "section", "text": part} for part in (what, how)],
        "mrkdwn": False,
        "unfurl_links": False,
    }


class Notifier:
    def __init__(self, url: str) -> None:
        self._url = url
        self._child: subprocess.Popen[bytes] | None = None
        self._thread = ThreadPoolExecutor(1, "hookhost-notify")
        self._room = threading.Semaphore(_MAX_UNSENT)

    async def tell(self, host: Host, request: Request) -> None:
        """It waits for nothing but the redact hooks."""
        actor, tool = await host.redact([request.actor, request.tool])
        command = terminal_command(host, "approve", request.id)
        body = _message(request, actor, tool, _messages.link(host, request), command)
        if self._room.acquire(blocking=False):
            self._thread.submit(self._hand_over, request.id, body)
        else:
            _failed(f"{request.id}: too many are waiting to be sent")

    def _hand_over(self, request_id: str, body: Any) -> None:
        try:
            if self._child is None or self._child.poll() is not None:
                self._child = _start()
            assert self._child.stdin
            # Through the pipe, as any user can read a process's arguments.
            self._child.stdin.write(json.dumps([self._url, request_id, body]).encode() + b"\n")
            self._child.stdin.flush()
        except OSError as error:
            _failed(f"{request_id}: the process that posts it failed ({error.strerror})")
        finally:
            self._room.release()

    async def close(self) -> None:
        await asyncio.wrap_future(self._thread.submit(self._let_go))
        self._thread.shutdown(wait=False)

    def _let_go(self) -> None:
        if self._child and self._child.stdin:
            with contextlib.suppress(OSError, subprocess.TimeoutExpired):
                self._child.stdin.close()
                if os.getpid() == 1:  # Our exit ends the container, and the child with it.
                    self._child.wait(_LAST_SECONDS)


def _start() -> "subprocess.Popen[bytes]":
    child = subprocess.Popen(
        [sys.executable, "-P", str(Path(__file__).with_name("_post.py"))],
        env={
            **os.environ,
            "PYTHONPATH": os.pathsep.join(map(os.path.abspath, filter(None, sys.path))),
        },
        cwd=os.path.abspath(os.sep),
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.DEVNULL,  # Else whoever reads our stderr waits for the child to end.
        start_new_session=True,
        creationflags=getattr(subprocess, "DETACHED_PROCESS", 0),
    )
    threading.Thread(target=_report, args=(child, child.stdout), daemon=True).start()
    return child


def _report(child: "subprocess.Popen[bytes]", failures: IO[bytes]) -> None:
    with failures:
        for line in failures:
            _failed(line.decode(errors="replace").strip())
    child.wait()


def _failed(which_and_why: str) -> None:
    _log.warning("[approval] notify was not told of request %s.", which_and_why)
