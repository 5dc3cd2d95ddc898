"""The program that a coding agent starts at every step: `hook.py CLIENT STAGE [NAME=VALUE ...]`.

It passes the event to the resident process, which it starts if need be, and prints the answer.
It runs under `python -I -S` and imports almost nothing, because its start is what the person
waits for. Clients' settings name this file, so it must keep its place and its arguments.
"""

import _socket
import marshal
import os
import sys

MAX_EVENT = 32 * 2**20
DEADLINES = {"before": 20, "after": 20, "prompt": 8}
"""Seconds. The client's own timeout is longer, and lets the tool run."""
TAKEN = b"+"
"""The resident process sends this before it acts. Until then, a request can safely be repeated."""
IMPORT_PATH = "HOOKHOST_PYTHONPATH"
"""PYTHONPATH as it was at install time. Only the hook's own command can set it."""
DEV = "HOOKHOST_DEV"
"""It switches off the policy and the log, and a hook has nowhere to warn of that. It is ignored."""
INHERITED_CONFIG = "INHERITED_HOOKHOST_CONFIG"
"""The agent's own HOOKHOST_CONFIG, which the hook's command overrides but a server may get."""
_SECONDS_TO_PICK_UP = 6
_PATHS = ("HOOKHOST_HOME", "HOOKHOST_CONFIG", "HOOKHOST_RECEIPT_DB", "HOOKHOST_SITE")
_NAMES = ("HOME", "TMPDIR", "TEMP", "TMP", "TZ", "XDG_CONFIG_HOME", "XDG_DATA_HOME")
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_PREFIXES = ("HOOKHOST_", "PG", "OTEL_", "SSL_CERT_")
_PACKAGES = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
_START = "import sys; sys.path.append(sys.argv[1]); import hookhost_agents._resident as r; r.main()"


class Fault(Exception):
    """Why there is no answer."""


def shared_variables(env: dict[str, str], more: list[str]) -> dict[str, str]:
    """The variables on which agents must agree to share one resident process."""
    return {
        name: value
        for name, value in sorted(env.items())
        if name.upper() in _NAMES + _PROXIES or name.startswith(_PREFIXES) or name in more
        if name not in ("HOOKHOST_SESSION", DEV)
    }


def _run_folder(env: dict[str, str]) -> str:
    """`host.data_dir / "run"`, found without the imports that the host takes."""
    if not (data := env.get("HOOKHOST_HOME")):
        usual = "~/Library/Application Support" if sys.platform == "darwin" else "~/.local/share"
        data = os.path.join(env.get("XDG_DATA_HOME") or os.path.expanduser(usual), "hookhost")
    return os.path.join(data, "run")


def _enter(folder: str) -> None:
    """Sockets get relative names, since a socket's path is limited to about 100 bytes."""
    if not os.path.isdir(folder):
        os.makedirs(os.path.dirname(folder), 0o700, exist_ok=True)
        os.makedirs(folder, 0o700, exist_ok=True)
    os.chdir(folder)
    status = os.stat(".")
    if status.st_uid != os.geteuid() or status.st_mode & 0o077:
        raise Fault(f"{folder} must be yours alone, with mode 700. Delete it; it is made anew.")


def _name_for(env: dict[str, str], more: list[str]) -> str:
    """A cheap hash, to avoid importing hashlib. The resident process compares the variables too."""
    text = ascii(
        [os.uname().nodename, sys.executable, _PACKAGES, more, shared_variables(env, more)]
    )
    return f"{int.from_bytes(text.encode()) % (2**64 - 59):016x}"


def _connect(name: str) -> _socket.socket | None:
    connection = _socket.socket(_socket.AF_UNIX)
    try:
        connection.connect(f"{name}.sock")
    except (FileNotFoundError, ConnectionRefusedError):
        connection.close()
        return None
    return connection


def _resident_argv() -> list[str]:
    # Not -I, which would hide an installation made with `pip install --user`.
    return [sys.executable, "-E", "-P", "-X", "utf8", "-c", _START, _PACKAGES]


def _start(name: str, env: dict[str, str]) -> _socket.socket | None:
    """Make the socket here and hand it over, so that requests queue while the process starts."""
    import fcntl
    import subprocess

    umask = os.umask(0o077)
    with open(f"{name}.pid", "ab", buffering=0) as pid_file:
        fcntl.flock(pid_file, fcntl.LOCK_EX)
        if connection := _connect(name):  # Another hook won the race.
            return connection
        listener = _socket.socket(_socket.AF_UNIX)
        listener.bind(f"{name}.{os.getpid()}")
        listener.listen(1024)
        pid_file.truncate(0)
        os.replace(f"{name}.{os.getpid()}", f"{name}.sock")
        with open(f"{name}.log", "wb") as log:
            process = subprocess.Popen(
                [*_resident_argv(), os.path.abspath(name)],
                stdin=listener.fileno(),
                stdout=log,
                stderr=log,
                cwd="/",
                env={key: value for key, value in env.items() if not key.startswith("PYTHON")},
                start_new_session=True,
                umask=umask,
            )
        pid_file.write(b"%d " % process.pid)
        connection = _connect(name)
        listener.close()
        return connection


def _process(name: str) -> list[str]:
    """The id of the resident process and, once it takes requests, the word `ready`."""
    try:
        with open(f"{name}.pid", encoding="utf-8") as file:
            return file.read().split()
    except FileNotFoundError:
        return []


def _exchange(connection: _socket.socket, name: str, request: bytes, patience: int) -> bytes:
    """The reply as far as it came. A process that does not answer is killed, to free its locks."""
    process, reply = _process(name), b""
    try:
        connection.settimeout(_SECONDS_TO_PICK_UP if "ready" in process else None)
        connection.sendall(request)
        connection.shutdown(_socket.SHUT_WR)
        reply = connection.recv(1)
        connection.settimeout(None)
        reply += b"".join(iter(lambda: connection.recv(2**20), b""))
    except (TimeoutError, Fault) as error:
        # A prompt's short deadline may pass during a healthy start.
        is_stuck = isinstance(error, TimeoutError) or patience == DEADLINES["before"]
        if is_stuck and process and process[0].isdecimal() and process[0] in _process(name):
            os.unlink(f"{name}.sock")
            os.kill(int(process[0]), 9)
        if isinstance(error, Fault):
            raise
    except OSError:
        pass
    finally:
        connection.close()
    return reply


def _ask_resident(request: bytes, env: dict[str, str], patience: int) -> tuple[str, str]:
    _enter(_run_folder(env))
    config_reads: list[str] = []
    for _ in range(5):
        name = _name_for(env, config_reads)
        connection = _connect(name) or _start(name, env)
        if not (reply := connection and _exchange(connection, name, request, patience)):
            continue
        try:
            kind, value = marshal.loads(reply[len(TAKEN) :])
        except (EOFError, ValueError):
            raise Fault("The resident process ended before it answered. Try again.") from None
        if kind != "elsewhere":
            return kind, value
        config_reads = value
    raise Fault(f"The resident process does not start. See {os.path.abspath(name)}.log.")


def _ask_new_process(request: bytes, env: dict[str, str], patience: int) -> tuple[str, str]:
    """For Windows, where Python has no Unix sockets."""
    import subprocess

    done = subprocess.run(
        _resident_argv(), input=request, stdout=subprocess.PIPE, env=env, timeout=patience
    )
    kind, value = marshal.loads(done.stdout)
    return kind, value


def _set_deadline(seconds: int) -> None:
    def give_up(*_: object) -> None:
        raise Fault(f"There was no answer within {seconds} seconds. Try again.")

    signal = __import__("_signal")  # `signal` itself takes longer to import than all else here.
    signal.signal(signal.SIGALRM, give_up)
    signal.alarm(seconds)


def _answer(client: str, stage: str, *fixed: str) -> str:
    if sys.platform != "win32":
        _set_deadline(DEADLINES[stage])
    env = {name: value for name, value in os.environ.items() if name != IMPORT_PATH}
    env[INHERITED_CONFIG] = env.get("HOOKHOST_CONFIG", "")
    env |= dict(word.split("=", 1) for word in fixed)
    try:
        env["PWD"] = os.getcwd()
    except OSError:  # The agent may have deleted its own folder.
        env.pop("PWD", None)
    for name in _PATHS:
        if env.get(name) and "://" not in env[name]:
            env[name] = os.path.abspath(os.path.expanduser(env[name]))
    if len(event := sys.stdin.buffer.read(MAX_EVENT + 1)) > MAX_EVENT:
        raise Fault(f"The call or its result is over {MAX_EVENT >> 20} MiB. Do less at a time.")
    request = marshal.dumps((client, stage, event, env, os.getppid()))
    ask = _ask_new_process if sys.platform == "win32" else _ask_resident
    kind, text = ask(request, env, DEADLINES[stage])
    if kind != "answer":
        raise Fault(text)
    return text


if __name__ == "__main__":
    try:
        sys.stdout.buffer.write(_answer(*sys.argv[1:]).encode())
        sys.stdout.buffer.flush()
    except BaseException as error:
        cause = str(error) if isinstance(error, Fault) else f"{type(error).__name__}: {error}"
        os.write(2, f"hookhost: {cause}\n".encode(errors="replace"))
        os._exit(1 if "prompt" in sys.argv[2:3] else 2)
    os._exit(0)  # Skips the interpreter's clean-up.
