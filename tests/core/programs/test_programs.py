"""`run_program`, with real children."""

import asyncio
import os
import signal
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import pytest

from hookhost import Tool, ToolError, hookimpl, run_program, start_program
from hookhost.testing import make_host
from support import alive, wait_for


@pytest.fixture(params=[False, True], ids=["asyncio", "uvloop"])
def anyio_backend(request):
    """The server runs on uvloop, and other programs on either."""
    return "asyncio", {"use_uvloop": request.param}


def python(code):
    return [sys.executable, "-S", "-c", code]


def script(path, text):
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)
    path.chmod(0o755)
    return str(path)


def runner(argv, **options):
    async def handler(arguments, call):
        return (await run_program(argv, **options)).stdout

    return Tool("run", handler)


async def pid_in(path):
    return int(await asyncio.to_thread(wait_for, lambda: path.exists() and path.read_text()))


async def test_arguments_reach_the_program_untouched():
    words = ["$HOME; `id` *", "", "two words", "é"]
    run = await run_program(["printf", "[%s]", *words])
    assert (run.stdout, run.exit_code) == ("".join(f"[{word}]" for word in words), 0)
    assert os.path.isabs(run.program)


async def test_the_streams_can_be_opened_by_name():
    run = await run_program(["sh", "-c", "cat /dev/stdin > /dev/stderr"], stdin="text")
    assert run.stderr == "text"


async def test_input_is_closed_or_only_what_was_given():
    assert (await run_program(["cat"])).stdout == ""
    assert (await run_program(["cat"], stdin="é" * 200_000)).stdout == "é" * 200_000
    assert (await run_program(["true"], stdin="never read" * 100_000)).exit_code == 0


async def test_a_daemon_that_holds_the_pipe_does_not_hold_the_call():
    run = await run_program(["sh", "-c", "sleep 600 & echo $!; exit 3"], timeout=200)
    assert run.exit_code == 3
    wait_for(lambda: not alive(int(run.stdout)))


async def test_cancelling_ends_the_whole_group_politely_first(tmp_path):
    stubborn = "sh -c 'trap \"\" TERM; echo $$ > pid; exec sleep 600'"
    argv = ["sh", "-c", f"trap 'touch asked; exit' TERM; {stubborn} & wait"]
    running = asyncio.create_task(run_program(argv, cwd=tmp_path))
    grandchild = await pid_in(tmp_path / "pid")
    running.cancel()
    await asyncio.wait([running])
    wait_for(lambda: not alive(grandchild))
    assert running.cancelled() and (tmp_path / "asked").exists()


async def test_a_timeout_ends_the_program(tmp_path):
    with pytest.raises(ToolError, match="within 2 s") as raised:
        await run_program(["sh", "-c", "echo $$ > pid; exec sleep 600"], cwd=tmp_path, timeout=2)
    assert raised.value.code == "timeout" and not alive(await pid_in(tmp_path / "pid"))


async def test_bad_bytes_and_cut_characters_become_replacements():
    assert (await run_program(["printf", r"a\377b"])).stdout == "a\ufffdb"
    run = await run_program(["printf", "aé"], max_output=2)
    assert (run.stdout, run.stdout_cut) == ("a\ufffd", 1)


async def test_a_long_line_arrives_whole():
    assert (await run_program(python("print('x' * 500_000)"))).stdout == "x" * 500_000 + "\n"


async def test_huge_output_is_cut_in_flat_memory():
    tracemalloc.start()
    try:
        run = await run_program(["head", "-c", str(300 * 2**20), "/dev/zero"])
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert (len(run.stdout), run.stdout_cut) == (2**20, 299 * 2**20) and peak < 16 * 2**20


async def test_a_missing_program_says_where_it_looked_and_what_to_set(tmp_path, monkeypatch):
    script(tmp_path / "mine", "#!/bin/sh\n")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", "/bare/bin:.:")
    with pytest.raises(
        ToolError, match=r"Looked in: /bare/bin\. .*\[acme\] command.*\[host\] path"
    ):
        await run_program(["mine"], setting="[acme] command")


async def test_an_interpreter_is_found_beside_its_script_or_named(tmp_path, monkeypatch):
    program = script(tmp_path / "nvm/tool", "#!/usr/bin/env own-node\n")
    with pytest.raises(ToolError, match=r"needs an interpreter.*'own-node'"):
        await run_program([program])
    script(tmp_path / "nvm/own-node", "#!/bin/sh\necho ran\n")
    assert (await run_program([program])).stdout == "ran\n"
    async with make_host(runner(["tool"]), config={"host": {"path": [tmp_path / "nvm"]}}) as host:
        assert (await host.call("run")).text == "ran\n"


@pytest.mark.parametrize("word", ["a&b", "%PATH%", 'a"', "a\nb", "a|b", "^", "!x!"])
async def test_a_cmd_shim_refuses_what_its_interpreter_would_act_on(tmp_path, word):
    shim = script(tmp_path / "tool.CMD", '#!/bin/sh\necho "$1"\n')
    assert (await run_program([shim, "plain words"])).stdout == "plain words\n"
    with pytest.raises(ToolError, match="command interpreter"):
        await run_program([shim, word])


@pytest.mark.parametrize("options", [{"argv": ["echo", "a\0"]}, {"argv": ["true"], "cwd": "/no/x"}])
async def test_a_program_that_cannot_start_is_a_tool_error(options):
    with pytest.raises(ToolError, match="Cannot start"):
        await run_program(**options)


async def test_the_hosts_secrets_stay_out_of_the_environment(monkeypatch):
    class Remote:
        def __init__(self, settings: dict[str, str]):
            pass

        @hookimpl
        def stop(self):
            pass

    for name in ("HOOKHOST_SIGNING_KEY", "API_TOKEN", "UNWANTED"):
        monkeypatch.setenv(name, "s3cret")
    monkeypatch.setenv("ORDINARY", "kept")
    show = runner(["env"], env={"UNWANTED": None, "GIVEN": "yes"})
    config = {"remote": {"header": "${API_TOKEN}", "folder": "${PATH}"}}
    async with make_host(Remote, show, config=config) as host:
        shown = (await host.call("run")).text
    assert "s3cret" not in shown
    assert {"ORDINARY=kept", "GIVEN=yes"} <= set(shown.splitlines())


async def test_only_so_many_programs_run_at_once(tmp_path):
    alone = runner(["sh", "-c", "mkdir lock && sleep 0.05 && rmdir lock && echo ok"], cwd=tmp_path)
    async with make_host(alone, config={"host": {"max_programs": 1}}) as host:
        results = await asyncio.gather(*[host.call("run") for _ in range(6)])
    assert [result.text for result in results] == ["ok\n"] * 6


async def test_a_program_that_leaves_its_input_unread_costs_no_descriptor():
    await run_program(["true"])
    before = len(os.listdir("/dev/fd"))
    for code in ("pass", "import os, time; os.close(0); time.sleep(0.1)"):
        assert (await run_program(python(code), stdin="x" * 2**20)).exit_code == 0
    assert (await run_program(["cat"], stdin="")).stdout == ""
    assert len(os.listdir("/dev/fd")) <= before


async def test_the_status_is_true_though_a_parent_left_sigchld_ignored():
    usual = signal.signal(signal.SIGCHLD, signal.SIG_IGN)
    try:
        assert (await run_program(["sh", "-c", "exit 3"])).exit_code == 3
    finally:
        signal.signal(signal.SIGCHLD, usual)


async def test_a_plugins_own_thread_passes_on_no_secret_of_the_config(monkeypatch):
    monkeypatch.setenv("THREAD_TOKEN", "hunter22")
    make_host(config={"host": {"actor": "${THREAD_TOKEN}"}})
    with ThreadPoolExecutor() as pool:
        run = pool.submit(asyncio.run, run_program(["sh", "-c", "echo ${THREAD_TOKEN-unset}"]))
    assert run.result().stdout == "unset\n"


async def test_a_long_lived_program_is_fed_read_and_stopped(monkeypatch):
    monkeypatch.setenv("OURS", "inherited")
    out, script = asyncio.Queue(), 'read line; echo "$line ${OURS-none} $GIVEN $$"; exec sleep 600'
    program = start_program(
        ["sh", "-c", script],
        on_stdout=out.put_nowait,
        on_stderr=out.put_nowait,
        env={"GIVEN": "given"},
        inherit_env=False,
    )
    program.write(b"hello\n")
    *words, pid = (await out.get()).decode().split()
    assert (words, program.unsent) == (["hello", "none", "given"], 0)
    await program.stop()
    assert (program.exited.result(), program.unsent, alive(pid)) == (-15, None, False)


@pytest.mark.skipif(sys.platform != "linux", reason="The watchdog looks in /proc.")
def test_a_program_ends_though_we_are_killed_before_its_id_is_noted():
    killed_at_once = """if True:
        import os, subprocess
        from hookhost import start_program

        class Popen(subprocess.Popen):
            def __init__(self, argv, **options):
                super().__init__(argv, **options)
                if argv[-1] == "300":
                    print(self.pid, flush=True)
                    os.kill(os.getpid(), 9)

        subprocess.Popen = Popen
        start_program(["sleep", "300"], on_stdout=print, on_stderr=print)
    """
    done = subprocess.run([sys.executable, "-c", killed_at_once], capture_output=True, text=True)
    assert done.returncode == -signal.SIGKILL, done.stderr
    wait_for(lambda: not alive(int(done.stdout)))
