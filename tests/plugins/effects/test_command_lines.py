"""A command line has the effects that a shell would give it."""

import contextlib
import random
import shlex
import shutil
import subprocess

import pytest

from hookhost import HookhostError
from hookhost.testing import make_host, stub_tool
from hookhost_effects import Effects
from hookhost_effects._programs import bundled, check
from support import need
from support.coding import lines


@contextlib.asynccontextmanager
async def describing(**settings):
    async with make_host(Effects, stub_tool("bash"), config={"effects": settings}) as host:

        async def effects(line):
            return (await host.describe("bash", {"command": line})).effects

        yield effects


def shown(effects):
    """All but the programs, with paths from the project."""
    found = (f"{e.kind} {e.details.get('project_path') or e.target}" for e in effects)
    return {each for each in found if not each.startswith("run ")}


EXPECTED = {
    "cat a > b 2>> c < d 2>&1 > /dev/null": "read a, write b, write c, read d",
    "cat <> a": "read a, write a",
    "cd src && cat a.py > b": "read src/a.py, write src/b",
    "cd lib; touch a": "write lib/a, write a",
    "cd lib || exit; touch a": "write lib/a",
    "(cd src); touch a": "write a",
    "if test -d x; then cd src; fi; touch a": "write a, write src/a",
    "for d in src .; do x=$d; break; done; touch $x/a": "write src/a, write a",
    "a=x; b=${a}y; cat ${b%y}.{c,h} '$a'": "read x.c, read x.h, read $a",
    "printf -v name %s.txt a; cat $name": "read a.txt",
    "cat src/*.py '*.md'": "read src/a.py, read *.md",
    'cat "$X" "$X/b/c"': "read ?, read ?/b/c",
    "cat ${X:-a}": "read a, read ?/?a",
    "touch src/a-$X.txt": "write src/a-*.txt, write ?/a-?.txt",
    "echo 'rm -rf a' \"cat b\" # rm c": "",
    "cat <<'E' > a; cat b\n$(cat c)\nE is not the end\nE": "write a, read b",
    "cat <<-E\n\t`cat a` ${b#$(cat c)}\n\tE": "read a, read c",
    "echo '<<E'\ncat a\nE": "read a",
    "a=1; export b=2; sh -c 'touch $a $b $0 $1' c d": "write ?, write 2, write c, write d",
    "tar -C src -czf a.tgz a.py": "read src/a.py, write a.tgz",
    "touch */": "write src",
    "cp -t src README.md": "read README.md, write src/README.md",
    "mv README.md b": "read README.md, delete README.md, write b",
    "sort -ro a --key=2 -- -b": "write a, read -b",
    "sort --out a b": "write a, read b",
    "sed -n '/a;w x/p; 2r a\ns/a/b/w c' d": "read a, write c, read d",
    "sed -i '' /a/d b": "read b, write b",
    "ln -s README.md a; echo >> a": "write a, write README.md",
    "curl -d @a -o b https://me@Example.com/c": "read a, write b, send example.com",
    "scp a me@example.com:b": "read a, send example.com",
    "ssh example.com 'touch /a'": "send example.com",
    "unheard-of build README.md https://example.com": "read README.md, send example.com",
    'eval "$X"': "read ?, write ?, delete ?, send ?",
    "echo ls | sh": "read ?, write ?, delete ?, send ?",
    "cat a; fi": "read a, read ?, write ?, delete ?, send ?",
}


async def test_each_line_has_exactly_its_effects(places):
    async with describing() as effects:
        for line, expected in EXPECTED.items():
            assert shown(await effects(line)) == set(filter(None, expected.split(", "))), line


async def test_a_wrapper_and_what_it_wraps_both_run(places):
    async with describing() as effects:
        found = await effects("sudo -u ann env A=1 /usr/bin/git -C src stash drop 'a b'")
    assert [effect.details["name"] for effect in found] == ["sudo", "env", "git"]
    assert found[-1].target == "/usr/bin/git -C src stash drop 'a b'"
    assert found[-1].details["subcommand"] == "stash drop" and found[-1].details["irreversible"]


WORDS = r"""
a "b·c" 'd·e' f\·g $v "$v" ${v}x $v-$v.y {p,q}r "a·$·b" $'h\ti' "" a#b x=y \z k\↵l ${u:-w}
"${v%%o*}" é == === ! \; "\$v" "it's" $"t" 2 '#' "a↵b" {} "<<E" in do $u "$u" ${v/o/0}
"""
SHAPES = [
    *["%s && %s", "%s; %s", "%s\n%s", "( %s )", "{ %s; }", "%s # c\n%s", "%s &&\n%s", ": $(%s)"],
    *[": | : | :\n%s", "if %s; then %s; fi", "for i in 1; do %s; done", "[ a ] && %s"],
    *["case a in a) %s;; esac", ": <<E\n$(%s)\nEx\nE\n%s", ": <<'E'; :\n$(say no) '\nE\n%s"],
]


def made_up_line(chance, depth=0):
    """Its only program is `say`, which prints its words."""
    if depth < 2 and chance.random() < 0.6:
        shape = chance.choice(SHAPES)
        return shape % tuple(made_up_line(chance, depth + 1) for _ in range(shape.count("%s")))
    words = " ".join(chance.choices(WORDS.split(), k=3)).replace("·", " ").replace("↵", "\n")
    return chance.choice(["say", "\\say", "A=1 say"]) + f" a {words}" + chance.choice(["", " 2>&1"])


async def test_words_are_those_that_bash_makes_or_the_line_is_unknown(places):
    need(shutil.which("bash"), "bash")
    say = "say() { printf '%s\\1' \"$@\" >&9; printf '\\2' >&9; }; exec 9>&1\n"
    chance, compared = random.Random(1), 0
    async with describing() as effects:
        for _ in range(150):
            line = f"v=foo; u=; {made_up_line(chance)}"
            runs = [effect for effect in await effects(line) if effect.kind == "run"]
            if not any(run.details["unknown"] for run in runs):
                said = subprocess.run(["bash", "-c", say + line], capture_output=True).stdout
                real = {tuple(each.split("\1")[:-1]) for each in said.decode().split("\2")[:-1]}
                ours = [shlex.split(run.target) for run in runs]
                assert {tuple(words[1:]) for words in ours if words[0] == "say"} == real, line
                compared += 1
    assert compared > 140


async def test_no_text_crashes_the_parser(places):
    chance = random.Random(2)
    seeds = [line.text for name in ("harmful", "ordinary") for line in lines(name)]
    signs = [*"'\"`$(){}[]<>|&;\\\n#*~=-! é\ufdd0\ufdef\U00100000", "<<", "$(", "${", "''", "--"]
    async with describing() as effects:
        for _ in range(1000):
            line = chance.choice(seeds)
            for _ in range(chance.randint(1, 3)):
                at = chance.randrange(len(line) + 1)
                piece = chance.choice(
                    [*signs, "", f" {chance.choice(chance.choice(seeds).split())} "]
                )
                line = line[:at] + piece + line[at + chance.choice([0, 0, 1, 5]) :]
            for effect in await effects(line):
                assert effect.kind != "run" or shlex.split(effect.target), line


@pytest.mark.parametrize(
    ("line", "limit"),
    [
        ("echo " + "a" * 262_144, "262,144 characters"),
        ("( " * 50 + "a" + " )" * 50, "40 deep"),
        ("echo " + "$(a " * 50 + ")" * 50, "40 deep"),
        ("env " * 50 + "a", "40 deep"),
        ("echo " + "{a,b}" * 30, "20,000 steps"),
        ("a=xx;" + "a=$a$a;" * 40, "2,097,152 characters"),
        ("echo" + " a" * 10_001, "10,000 words"),
    ],
    ids=lambda value: value[:12],
)
async def test_a_line_past_a_limit_is_refused(places, line, limit):
    async with describing() as effects:
        with pytest.raises(HookhostError, match=limit):
            await effects(line)


async def test_a_long_document_and_a_script_with_many_branches_are_within_the_limits(places):
    document = "cat > a <<'E'\n" + "std::cout << `it's` $(a;\n" * 8000 + "E"
    branches = "".join(f"if test; then v{n}=1; fi\n" for n in range(100)) + "touch a"
    async with describing() as effects:
        assert shown(await effects(document)) == shown(await effects(branches)) == {"write a"}


async def test_the_config_adds_programs_and_extends_known_ones(places):
    programs = {
        "ship|shipit push": {"operands": "upload... send", "options": {"write": "-l --log"}},
        "cat": {"options": {"write": "--copy"}},
    }
    async with describing(programs=programs) as effects:
        found = await effects("shipit push -vl a b example.com; cat --copy c d")
    assert shown(found) == {"write a", "read b", "send example.com", "write c", "read d"}


async def test_a_package_adds_programs(places, tmp_path, monkeypatch):
    info = tmp_path / "site" / "shipping-1.dist-info"
    info.mkdir(parents=True)
    (info / "METADATA").write_text("Name: shipping\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[hookhost.programs]\nship = shipping_table:PATH\n")
    (table := tmp_path / "ship.toml").write_text('[ship]\noperands = "delete..."\n')
    (info.parent / "shipping_table.py").write_text(f"PATH = {str(table)!r}\n")
    monkeypatch.syspath_prepend(info.parent)
    async with describing() as effects:
        assert shown(await effects("ship a")) == {"delete a"}


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"operand": "read"}, "Did you mean 'operands'"),
        ({"operands": "raed..."}, "Did you mean 'read'"),
        ({"operands": ["read"]}, "must be words in one string"),
        ({"options": {"write": ["-o"]}}, "must be a table of strings"),
        ({"when": {"-f": {"irreversable": True}}}, "Did you mean 'irreversible'"),
        ({"like": "nothing"}, "has no entry"),
    ],
)
async def test_a_faulty_entry_stops_the_start(places, entry, message):
    with pytest.raises(HookhostError, match=message):
        async with describing(programs={"ship": entry}):
            pass


def test_the_bundled_table_keeps_to_the_vocabulary():
    assert len(bundled()) > 1
    for entries in bundled():
        check(entries, "bundled")
