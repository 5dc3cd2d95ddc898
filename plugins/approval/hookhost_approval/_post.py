"""The program that posts notifications. It reads `[url, request id, body]` lines until they end.

For each that it gives up on, it prints the id and the cause, and never the URL.
"""

import contextlib
import json
import os
import queue
import sys
import threading
import time
from typing import Any

MAX_WAITING = 1000
_LIFETIME = 300
_TIMEOUT = 5
_PAUSES = (1, 4, 15)
_Queue = queue.Queue[tuple[float, bytes]]


def _say(line: bytes, cause: str) -> None:
    with contextlib.suppress(OSError):  # The server may have ended.
        os.write(1, f"{json.loads(line)[1]}: {cause}\n".encode())


def _deliver(client: Any, line: bytes, until: float) -> str | None:
    """Why it failed, if it did. Nothing that the receiver may have taken is sent again."""
    import httpx2

    url, _, body = json.loads(line)
    cause, pauses = "it waited too long behind others", list(_PAUSES)
    while time.monotonic() < until:
        asked = ""
        try:
            with client.stream("POST", url, json=body) as reply:
                if reply.is_success:
                    return None
                cause = f"the receiver answered {reply.status_code}"
                if reply.status_code not in (429, 500, 502, 503):
                    break
                asked = reply.headers.get("retry-after", "")
        except (httpx2.ConnectError, httpx2.ConnectTimeout):
            cause = "no connection could be made"
        except httpx2.TimeoutException:
            return f"the receiver did not answer within {_TIMEOUT} s"
        if not pauses:
            break
        pause = pauses.pop(0)
        time.sleep(min(60, int(asked)) if asked.isdecimal() and len(asked) < 9 else pause)
    return cause


def _send_all(waiting: _Queue) -> None:
    import httpx2

    client = None
    while (item := waiting.get())[1]:
        until, line = item
        try:
            client = client or httpx2.Client(timeout=_TIMEOUT)
            cause = _deliver(client, line, until)
        except Exception as error:  # Its text could quote the URL.
            cause = f"posting failed ({type(error).__name__})"
        if cause:
            _say(line, cause)


def main() -> None:
    waiting: _Queue = queue.Queue()
    sender = threading.Thread(target=_send_all, args=(waiting,), daemon=True)
    sender.start()
    for line in sys.stdin.buffer:
        if waiting.qsize() < MAX_WAITING:
            waiting.put((time.monotonic() + _LIFETIME, line))
        else:
            _say(line, "too many are waiting to be sent")
    waiting.put((0, b""))
    sender.join(_LIFETIME)


if __name__ == "__main__":
    main()
