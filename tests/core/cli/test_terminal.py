"""What commands share at a terminal: ages, progress and completion."""

import os
import shutil
import subprocess
import time
from datetime import UTC, date, datetime, timedelta
from pathlib import Path

import click
import pytest

from hookhost.cli import parse_when
from support import BIN, PATIENCE, need, run_at_terminal
from support.audit import command, make_calls, output


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("0s", timedelta()),
        ("2 w", timedelta(weeks=2)),
        ("999999d", timedelta(days=999_999)),
        ("2026-03-01T09:30Z", datetime(2026, 3, 1, 9, 30, tzinfo=UTC)),
        ("2026-03-01", datetime(2026, 3, 1).astimezone()),
    ],
)
def test_an_age_or_a_time_is_read(text, meaning):
    assert parse_when(text) == meaning


def test_words_for_days_and_clock_times_are_local():
    before = date.today()
    start, early, past = (parse_when(text).astimezone() for text in ("today", "9:05", "yesterday"))
    assert before <= start.date() <= early.date() <= date.today() and past.date() < date.today()
    assert [f"{moment:%H:%M}" for moment in (start, early)] == ["00:00", "09:05"]


@pytest.mark.parametrize("text", ["", "90", "-1d", "1.5h", "25:00", "9" * 5000 + "d", "2026-02-30"])
def test_anything_else_is_refused_with_examples(text):
    with pytest.raises(click.BadParameter, match="as in 90d"):
        parse_when(text)


@pytest.mark.parametrize("when", ["2w", "999999d", "2999-01-01", "2999-01-01T09:30"])
def test_every_flag_for_an_age_takes_the_same_forms(when, config, monkeypatch):
    config("[context]")
    make_calls("look")
    monkeypatch.setattr("hookhost_context._cli.confirm", lambda question: True)
    output("log", "--since", when, "--until", when)
    output("log", "prune", "--older-than", when)
    output("token", "create", "ann", "--expires", when)
    grant = "consent grant --subject s --purpose billing --operations query --expires"
    output(*grant.split(), when)
    year = {"2w": time.gmtime(time.time() + 14 * 86400).tm_year}.get(when, "")
    assert f"active  {year}" in output("token", "list") and "active" in output("consent", "list")


@pytest.mark.parametrize("when", ["0s", "yesterday"])
def test_a_token_that_would_have_expired_is_not_made(when):
    done = command("token", "create", "ann", "--expires", when)
    assert done.returncode == 2 and "later time" in done.stderr


@pytest.mark.parametrize(
    ("args", "label"),
    [
        ("report -o FILE.html", "Counting calls"),
        ("log prune --older-than 0s", "Dropping content: "),
        ("store backup FILE", "Backing up"),
    ],
)
def test_long_work_shows_progress_on_a_terminal_only(args, label, tmp_path):
    make_calls("look")
    shown = run_at_terminal(*args.replace("FILE", str(tmp_path / "a")).split(), typed="").stdout
    assert f"\r{label}" in shown and "  \r" in shown.rpartition(label)[2]
    assert command(*args.replace("FILE", str(tmp_path / "b")).split()).stderr == ""


def test_a_copy_shows_its_progress(postgres):
    make_calls("look")
    assert (
        "\rCopying: 100%" in run_at_terminal("store", "copy", postgres.new_store(), typed="").stdout
    )


# Each prints what the shell offers for the line in $LINE. zsh completes only in its line editor,
# so there the function is called with stand-ins for the two helpers that it reports to.
OFFERS = {
    "bash": """eval "$(_HOOKHOST_COMPLETE=bash_source hookhost)"
        read -ra COMP_WORDS <<<"$LINE"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
        $(complete -p hookhost | awk '{ print $(NF - 1) }') hookhost; echo "${COMPREPLY[@]}" """,
    "zsh": """autoload -Uz compinit; compinit -u -D
        eval "$(_HOOKHOST_COMPLETE=zsh_source hookhost)"
        _describe() { print -l ${${(P)3}%%:*} }; compadd() { print -l ${(P)@[-1]} }
        words=(${=LINE}); CURRENT=$#words; $_comps[hookhost]""",
    "fish": '_HOOKHOST_COMPLETE=fish_source hookhost | source; complete -C "$LINE" | cut -f1',
}


@pytest.mark.parametrize("shell", OFFERS)
def test_a_shell_completes_commands_options_and_choices(shell, tmp_path):
    program = Path(need(shutil.which(shell), shell))
    for line, offered in [
        ("hookhost verif", ["verify", "verify-receipt"]),
        ("hookhost log summary --outcome ref", ["refused"]),
        ("hookhost nothing --x", []),
    ]:
        path = f"{BIN}{os.pathsep}{os.environ['PATH']}"
        done = subprocess.run(
            [program, "-c", OFFERS[shell]],
            env={**os.environ, "PATH": path, "HOME": str(tmp_path), "LINE": line},
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert (sorted(done.stdout.split()), done.stderr) == (offered, "")
