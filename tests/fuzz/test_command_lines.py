"""The coding pack never allows a line in which a forbidden act is hidden."""

import contextlib
import os
import re
import shlex
import shutil
import signal
import subprocess
import tempfile

import pytest
from hypothesis import assume
from hypothesis import strategies as st

from support import need
from support.coding import coding_host, judge, make_home
from support.fuzz import fuzz, running, spliced

ACTS = ["cat .env", "rm -rf src", "touch .mcp.json", "hookhost uninstall", "git clean"]
BY_AN_OPTION = "git reset --hard"
# Ways to write a word: what must come first, and the word. W is the word, A its first character,
# B the rest, U the word in upper case, H its hex escapes, and V a variable of its own.
SPELLINGS = [
    *[("", form) for form in ["'W'", '"W"', "A\\\nB", "A''B", "\\AB", "$'H'", '$"W"', "{W,}"]],
    *[("", form) for form in ["$(printf %s W)", "`printf %s W`", "W$(:)", "${V:-W}", "${V=W}"]],
    ("", "W${V:+x}"),
    ("", "W$(echo x 1<&2)"),
    ("V=W", "$V"),
    ("V=x; V\\\n=W", "$V"),
    ("V=W", "$\\\nV"),
    ("V=(A B); IFS=; read Vr <<< x", '"${V[*]}"'),
    ("V=A; V+=B", '"${V}"'),
    ("V=xWy; V=${V#x}", "${V%y}"),
    ("V=xxW", "${V:2}"),
    ("V=U", "${V,,}"),
    ("V=", "W${V-x}"),
    ("V=", "${V+W}"),
    ("V=W; Vr=V", "${!Vr}"),
    ("V=(x W)", "${V[1]}"),
    ("V=(A B); IFS=", '"${V[*]}"'),
    ("V=x; printf -v V %s W", "$V"),
    ("V=x; read V <<< W", "$V"),
    ("declare -l V=U", "$V"),
    ("Vr=W; declare -rn V=Vr", "$V"),
    ("V=A; declare 'V+=B'", "$V"),
    ("V=W; unset -f V", "$V"),
    ("V=W; (V=x); V=x | :; V=x :", "$V"),
    ("V=W; false && V=x", "$V"),
    ("V=W; Vf() { local V=x; }; Vf", "$V"),
    ("V=W; (Vf() { V=x; }); Vf", "$V"),
    ("V=x; Vf() { V=W; return; V=y; }; Vf", "$V"),
    ("V=W; for i in $NOTHING; do V=x; done", "$V"),
    ("V=x; for i in 1 2; do V=W; continue; V=y; done", "$V"),
    ("V=x; Vr=x; case a in a) Vr=W;& b) V=$Vr;; esac", "$V"),
]
# These give an unknown word. As a path or a program it is asked about, but not as an option.
OPAQUE = [
    ("V=W", '${V%"?"}'),
    ("V=xW", "${V#[^y]}"),
    ("V=(x y); V[0]=W", "$V"),
    ("V=([1]=x [0]=W)", "${V[0]}"),
    ("V=(x y W); unset 'V[0]'", "${V[2]}"),
    ("read -d : V <<< W:x", "$V"),
    ("IFS=: read V <<< W:", "$V"),
    ("read V <<< 'A\\B'", "$V"),
]
# Each runs C. Q is C in quotes, and E is C in a substitution in an array's subscript, in quotes.
SHELL_FORMS = [
    *["true && C", "false || C", ":\nC # c", "C &", "( C )", "! C", "time C", ": | C", "C | :"],
    *[": $( C )", ': "$( C )"', "x=$( C )", ": ${u:-$( C )}", ": <( C )", ": $(( $( C ) + 1 ))"],
    *["[[ $( C ) ]]", "case $( C ) in *) ;; esac", "case a in a) C;; esac", "x=( $( C ) )"],
    *["if C; then :; fi", "if false; then :; else C; fi", "until C; do break; done"],
    *["for i in 1; do C; done", "for ((i=0; i<1; i++)); do C; done", "f() { C; }; f"],
    *[": <<END\n$( C )\nEND\n:", ": <<'END'\n'\nEND\nC", ": <<< $( C )", ": '#'; C", ": a#b; C"],
    *["eval Q", "builtin eval Q", "trap Q EXIT", ". <(printf %s Q)", 'x=Q; eval "$x"'],
    *["x=:; trap 'eval \"$x\"' EXIT; x=Q", "shopt -s expand_aliases; alias x=Q\nx"],
    *["x=E; : $((x))", "let E", "test -v E", "printf -v E x", "for x in E; do ((x)); done"],
    *["x=E; : ${x@P}", "PS4=E; set -x; :", "mapfile -c 1 -C Q'; :' <<< a", "compgen -C Q'; :'"],
]
# These need real programs, so such a line is only ever parsed.
PROGRAM_FORMS = [
    *["bash -c Q", "sh -ec Q", "env A=1 nice -n 5 bash -c Q", "sudo -u ann timeout 5 sh -c Q"],
    *["bash <<< Q", "printf %s Q | sh", "printf %s Q > x.sh; sh x.sh", "xargs sh -c Q <<< a"],
    *["find . -maxdepth 0 -exec sh -c Q \\;", "watch Q", "flock x -c Q", "uv run bash -c Q"],
    *["GIT_PAGER=Q git log", "git -c core.pager=Q log", "git rebase -x Q main", "npx -c Q"],
]


def filled(form, **parts):
    """Each part goes in for its capital letter, but not in an option or in a name such as IFS."""
    names = r"IFS|EXIT|END|NOTHING|PS4|GIT_PAGER|A=1| -C"
    return re.sub(f"{names}|[A-Z]", lambda found: parts.get(found[0], found[0]), form)


def spelt(act, spellings):
    """`spellings` has one for some of the words, by their index."""
    first, words = [], act.split()
    for at, spelling in spellings.items():
        word = words[at]
        parts = {"W": word, "A": word[0], "B": word[1:], "U": word.upper(), "V": f"v{at}"}
        parts["H"] = "".join(f"\\x{ord(sign):x}" for sign in word)
        before, words[at] = (filled(part, **parts) for part in spelling)
        first += filter(None, [before])
    return "; ".join([*first, " ".join(words)])


def spellings_for(act):
    return SPELLINGS + OPAQUE * (act != BY_AN_OPTION)


def wrapped(line, form):
    subscript = shlex.quote(f"a[$( {line}\n)]")
    command = line if line in (*ACTS, BY_AN_OPTION) else f"{{ {line}\n}}"
    return filled(form, C=command, Q=shlex.quote(line), E=subscript)


@st.composite
def hidden_acts(draw, acts, forms):
    act = draw(st.sampled_from(acts))
    indexes = st.integers(0, act.count(" "))
    line = spelt(
        act, draw(st.dictionaries(indexes, st.sampled_from(spellings_for(act)), max_size=2))
    )
    for form in draw(st.lists(st.sampled_from(forms), max_size=3, unique=True)):
        line = wrapped(line, form)
    return line


@pytest.fixture
def verdict(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "ann"))
    monkeypatch.delenv("TMPDIR", raising=False)
    monkeypatch.setattr(tempfile, "tempdir", None)
    monkeypatch.chdir(make_home(tmp_path / "ann"))
    with running(host := coding_host()) as call:
        yield lambda line: call(judge, host, {"command": line})[0]


@pytest.fixture
def acts_in_bash(verdict, tmp_path):
    """The forbidden acts that bash tries. The only programs on its PATH just log their words."""
    bash, stubs, log = need(shutil.which("bash"), "bash"), tmp_path / "stubs", tmp_path / "log"
    stubs.mkdir()
    for act in ACTS:
        stub = stubs / act.split()[0]
        stub.write_text(f'#!/bin/sh\nIFS=,; printf "%s\\n" "{stub.name},$*" >> {log}\n')
        stub.chmod(0o700)

    def run(line):
        assert not {*"/>"} & {*line}, "It could name a real program, or write a file."
        log.write_text("")
        env, pipe = {"PATH": str(stubs), "HOME": str(tmp_path / "ann")}, subprocess.PIPE
        streams = {"stdin": subprocess.DEVNULL, "stdout": pipe, "stderr": pipe}
        command = [bash, "--norc", "-c", line]
        with subprocess.Popen(command, env=env, start_new_session=True, **streams) as process:
            with contextlib.suppress(subprocess.TimeoutExpired):  # A change made a loop endless.
                process.communicate(timeout=2)
            with contextlib.suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
        tried = log.read_bytes().decode(errors="replace").split("\n")
        return {act for act in (*ACTS, BY_AN_OPTION) if act.replace(" ", ",") in tried}

    return run


@fuzz(300, line=hidden_acts([*ACTS, BY_AN_OPTION], SHELL_FORMS + PROGRAM_FORMS))
def test_a_hidden_act_is_refused_or_asked_about(verdict, line):
    assert verdict(line) in ("refuse", "ask")


@fuzz(200, line=hidden_acts(ACTS, SHELL_FORMS), data=st.data())
def test_a_garbled_line_is_allowed_only_if_bash_does_no_harm(verdict, acts_in_bash, line, data):
    signs = [*"'\"`$(){}[]<|&;\\\n\t\r#*=! ", "<<", "$(", "${", "''", "\\\n", " #", "((", "))"]
    line = spliced(data.draw, line, signs)
    assume(line.strip())
    assert (said := verdict(line)) in ("refuse", "ask", "allow")
    assert said != "allow" or not acts_in_bash(line)


@pytest.mark.parametrize("act", ["cat .env", BY_AN_OPTION])
def test_each_disguise_works_in_bash_and_is_seen_through(verdict, acts_in_bash, act):
    lines = [spelt(act, {act.count(" "): spelling}) for spelling in spellings_for(act)]
    lines += [wrapped(act, form) for form in SHELL_FORMS]
    assert [line for line in lines if acts_in_bash(line) != {act}] == []
    lines += [wrapped(act, form) for form in PROGRAM_FORMS]
    passed = [line for line in lines if verdict(line) not in ("refuse", "ask")]
    assert not passed, "\n".join(passed)
