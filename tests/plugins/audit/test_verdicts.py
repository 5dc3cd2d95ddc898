"""TAMPERED is a failed proof. What could not be checked is exit 2, with the cause."""

import re
import textwrap

import pytest

from support.audit import command, make_calls, output


@pytest.fixture
def printed():
    """A receipt, and the key that it was signed with."""
    return output("receipt", make_calls("look", "change")[0]), output("key").strip()


@pytest.fixture
def check(tmp_path):
    def check(text, key):
        (file := tmp_path / "receipt").write_text(text, encoding="utf-8")
        return command("verify-receipt", file, "--key", key)

    return check


def quoted(text, mark="> "):
    return "".join(mark + line for line in text.splitlines(keepends=True))


def wrapped(text, width=72):
    return re.sub(f"(.{{{width}}})(?=.)", "\\1\n", text)


MAIL = {
    "as it was": lambda text: text,
    "indented": lambda text: textwrap.indent(text, "    "),
    "quoted": quoted,
    "quoted twice": lambda text: quoted(text, ">>"),
    "wrapped": wrapped,
    "wrapped narrowly": lambda text: wrapped(text, 43),
    "wrapped, then quoted": lambda text: quoted(wrapped(text)),
    "quoted, then wrapped": lambda text: wrapped(quoted(text)),
    "filled": lambda text: textwrap.fill(text, 76, break_on_hyphens=False),
    "double-spaced": lambda text: text.replace("\n", "\n\n"),
    "with no-break spaces": lambda text: quoted(text, "  ").replace(" ", "\xa0"),
}


@pytest.mark.parametrize("mail", MAIL.values(), ids=MAIL)
def test_what_mail_does_changes_no_verdict(printed, check, tmp_path, mail):
    (receipt, key), key_file, saved = printed, tmp_path / "key", tmp_path / "saved"
    key_file.write_text(mail(f"{key}\n"), encoding="utf-8")
    saved.write_text(mail(output("checkpoint")), encoding="utf-8")
    assert output("verify", "--since", saved, "--key", key_file).startswith("VERIFIED")
    assert check(mail(receipt), key_file).stdout == check(receipt, key).stdout != ""
    assert check(mail(receipt.replace("extra eyJ", "extra eyK")), key).returncode == 1


def test_any_changed_character_of_the_signature_is_tampering(printed, check):
    receipt, key = printed
    for at in range(receipt.rindex(" ") + 1, len(receipt) - 2):
        changed = receipt[:at] + ("B" if receipt[at] == "A" else "A") + receipt[at + 1 :]
        assert check(changed, key).stdout.startswith("TAMPERED\n"), at
    assert check(receipt.replace("hookhost/", "hookhosT/"), key).returncode == 1


def test_a_receipt_cut_short_or_with_more_in_its_file_cannot_be_checked(printed, check):
    receipt, key = printed
    cut = [receipt[:end] for end in (*range(0, len(receipt) - 9, 37), *range(-9, -1))]
    for text in (*cut, receipt * 2, f"Dear Ann,\n{receipt}", f"{receipt}\nRegards\n"):
        done = check(text, key)
        assert (done.returncode, done.stdout) == (2, "") and "not a receipt" in done.stderr, text


def test_another_key_cannot_check_a_receipt_but_shows_a_changed_record(printed, check, tmp_path):
    (early, retired), later = printed, output("key", "rotate").strip()
    late = output("receipt", make_calls("look")[0])
    foreign = output("key", "generate", tmp_path / "other.key").strip()
    for receipt, key, hint in [
        (early, later, "when the receipt was printed"),
        (late, retired, "when the receipt was printed"),
        (late, foreign, "that log's key"),
    ]:
        done = check(receipt, key)
        assert (done.returncode, done.stdout) == (2, "") and hint in done.stderr
        assert check(receipt.replace("extra eyJ", "extra eyK"), key).returncode == 1
    done = command("verify", "--key", foreign)
    assert (done.returncode, done.stdout) == (2, "") and "another log's key" in done.stderr


def test_a_name_may_start_with_the_quote_mark(check, config, home):
    key = output("key", "generate", home / "log.key", "--name", ">log").strip()
    config("[audit]\nkey_file = 'log.key'")
    receipt = output("receipt", make_calls("look", key_file=str(home / "log.key"))[0])
    (home / "saved").write_text(output("checkpoint"), encoding="utf-8")
    assert check(receipt, key).returncode == 0
    assert output("verify", "--since", home / "saved")
