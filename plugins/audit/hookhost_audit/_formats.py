"""Keys, checkpoints and receipts as text: c2sp.org/signed-note, tlog-checkpoint and tlog-proof.

Nothing here knows of a store. Each `parse` is strict, and raises ValueError with the cause.
"""

import base64
import binascii
import os
import re
from hashlib import sha256
from typing import NamedTuple, Self

# libsodium signs in two thirds of OpenSSL's time, and every call is signed twice.
from nacl.bindings import crypto_sign, crypto_sign_open, crypto_sign_seed_keypair
from nacl.exceptions import BadSignatureError

from hookhost import HookhostError

from . import _tree

_ED25519 = b"\x01"
_NAME = r"[^\s+\x00-\x1f\ud800-\udfff]{1,256}"
_NUMBER = r"0|[1-9][0-9]{0,18}"
_BASE64 = r"[A-Za-z0-9+/]+={0,2}"
_HASH = r"[A-Za-z0-9+/]{43}="
_KEY = rf"({_NAME})\+([0-9a-f]{{8}})\+([A-Za-z0-9+/]{{44}})"
_SIGNATURE_SIZE = 64
_PRIVATE = "PRIVATE+KEY+"
_PROOF = "c2sp.org/tlog-proof@v1"


class Tampered(HookhostError):
    """A proof failed. The message says where."""


class _Respelt(ValueError):
    """Whole base64 that no encoder writes, so a character of it was changed."""


def _text(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _bytes(text: str) -> bytes:
    if len(text) % 4:
        raise ValueError("its base64 is incomplete")
    data = base64.b64decode(text, validate=True)
    if _text(data) != text:  # Spare bits would give one value several spellings.
        raise _Respelt("its base64 is not in canonical form")
    return data


def _key_parts(text: str) -> tuple[str, bytes]:
    if not (match := re.fullmatch(_KEY, text)) or (data := _bytes(match[3]))[:1] != _ED25519:
        raise ValueError("it is not an Ed25519 key of the form name+keyid+base64")
    return match[1], data[1:]


class Verifier:
    """A public key. Its `text` is `name+keyid+base64`, and its `label` the first two parts."""

    def __init__(self, name: str, public: bytes) -> None:
        if not re.fullmatch(_NAME, name):
            raise ValueError("a key's name is 1 to 256 characters, with no space and no '+'")
        self.name = name
        self.id = sha256(f"{name}\n".encode() + _ED25519 + public).digest()[:4]
        self.label = f"{name}+{self.id.hex()}"
        self.text = f"{self.label}+{_text(_ED25519 + public)}"
        self._key = public

    @classmethod
    def parse(cls, text: str) -> Self:
        if text.startswith(_PRIVATE):
            raise ValueError("it is a private key, which must stay with the server")
        if (key := cls(*_key_parts(text))).text != text:
            raise ValueError("its key id does not fit the rest, so part of it was changed")
        return key

    def signed(self, checkpoint: "Checkpoint") -> bool:
        """Whether the checkpoint is this key's. Signatures by others are passed over."""
        ours = [signature for label, signature in checkpoint.signatures if label == self.label]
        valid = all(self.made(signature, checkpoint.body) for signature in ours)
        return bool(ours) and valid and checkpoint.origin == self.name

    def made(self, signature: bytes, body: str) -> bool:
        try:
            crypto_sign_open(signature + body.encode(), self._key)
        except BadSignatureError:
            return False
        return len(signature) == _SIGNATURE_SIZE


class Signer:
    """A private key. Its `text` is what Go's `note.NewSigner` reads."""

    def __init__(self, name: str, seed: bytes | None = None) -> None:
        seed = seed or os.urandom(32)
        public, self._key = crypto_sign_seed_keypair(seed)
        self.verifier = Verifier(name, public)
        self.text = f"{_PRIVATE}{self.verifier.label}+{_text(_ED25519 + seed)}"

    @classmethod
    def parse(cls, text: str) -> Self:
        if not text.startswith(_PRIVATE):
            raise ValueError(f"it does not start with {_PRIVATE}")
        if (key := cls(*_key_parts(text.removeprefix(_PRIVATE)))).text != text:
            raise ValueError("its key id does not fit the rest, so part of it was changed")
        return key

    def sign(self, size: int, root: bytes, extension: str = "") -> str:
        """A checkpoint. `extension` is any further lines, each with its line feed."""
        name = self.verifier.name
        body = f"{name}\n{size}\n{_text(root)}\n{extension}"
        signature = crypto_sign(body.encode(), self._key)[:_SIGNATURE_SIZE]
        return f"{body}\n— {name} {_text(self.verifier.id + signature)}\n"


class Checkpoint(NamedTuple):
    """A signed head as it was read. It proves nothing until a `Verifier` has `signed` it."""

    origin: str
    size: int
    root: bytes
    extension: str
    body: str
    signatures: list[tuple[str, bytes]]
    """Each with the label of the key that it claims to be from."""

    @classmethod
    def parse(cls, text: str) -> Self:
        body, _, lines = text.rpartition("\n\n")
        body += "\n"
        head = re.fullmatch(rf"({_NAME})\n({_NUMBER})\n({_HASH})\n((?:[^\x00-\x1f]+\n)*)", body)
        if not head:
            raise ValueError("it lacks the lines of a name, a size and a hash, then an empty one")
        if not lines.endswith("\n") or lines.count("\n") > 100:
            raise ValueError("its checkpoint does not end in 1 to 100 signature lines")
        signatures = []
        for line in lines[:-1].split("\n"):
            if not (match := re.fullmatch(f"— ({_NAME}) ({_BASE64})", line)):
                raise ValueError("a signature line is not an em dash, a name and base64")
            data = _bytes(match[2])
            if match[1] == head[1] and len(data) < 4 + _SIGNATURE_SIZE:
                raise ValueError("its signature is cut short")
            signatures.append((f"{match[1]}+{data[:4].hex()}", data[4:]))
        return cls(head[1], int(head[2]), _bytes(head[3]), head[4], body, signatures)


def kept_salt(salt: bytes) -> bytes:
    """A salt that may be shown: it opens `kept_digest`, and none of the call's other digests."""
    return sha256(b"kept\n" + salt).digest()[:16]


def kept_digest(salt: bytes, state: str, text: bytes) -> str:
    """Binds a record to the arguments as they were kept, and to whether that is all of them."""
    return sha256(b"%b%b\n%b" % (salt, state.encode(), text)).hexdigest()


def write_receipt(record: bytes, index: int, path: list[bytes], checkpoint: str) -> str:
    lines = [_PROOF, f"extra {_text(record)}", f"index {index}", *map(_text, path)]
    return "\n".join([*lines, "", checkpoint])


def check_receipt(text: str, key: Verifier) -> tuple[bytes, int, Checkpoint]:
    """The record that a receipt proves, with its index and checkpoint.

    Raises `Tampered` if the proof fails, `HookhostError` if it needs another key, and ValueError
    if the text is not a whole receipt.
    """
    if not text.startswith(f"{_PROOF}\n"):
        raise ValueError(f"it does not start with the line {_PROOF}")
    proof, _, rest = text.removeprefix(f"{_PROOF}\n").partition("\n\n")
    match = re.fullmatch(rf"extra ({_BASE64})\nindex ({_NUMBER})((?:\n{_HASH}){{0,64}})", proof)
    if not match:
        raise ValueError("its extra, index and hash lines are incomplete or out of order")
    try:
        record, index, path = _bytes(match[1]), int(match[2]), [*map(_bytes, match[3].split())]
        checkpoint = Checkpoint.parse(rest)
    except _Respelt as error:
        raise Tampered(f"The receipt was changed: {error}.") from None
    # This needs no key, so a changed record shows even with the wrong one.
    if not _tree.check_inclusion(record, index, checkpoint.size, path, checkpoint.root):
        raise Tampered(f"The receipt's record is not record {index} of the signed log.")
    if key.signed(checkpoint):
        return record, index, checkpoint
    for label, signature in checkpoint.signatures:
        # It is this key's if the id or the signature says so. The id's last digit is left out, as
        # one character of base64 spans it and the signature.
        if label[-8:-1] == key.label[-8:-1] or key.made(signature, checkpoint.body):
            raise Tampered(f"The receipt's checkpoint or its signature by {key.label} was changed.")
    if checkpoint.origin == key.name:
        hint = "Give the key that the log had when the receipt was printed; `hookhost verify` lists"
        hint += " them all. If it is not among them, do not trust the receipt."
    else:
        hint = "Get that log's key from its owner, or do not trust the receipt."
    raise HookhostError(
        f"Cannot check the receipt with {key.label}: it names another key, "
        f"{checkpoint.signatures[0][0]}. {hint}"
    )


def unquoted(text: str) -> list[str]:
    """The words of a text, without the marks that mail puts before a quoted line."""
    return re.sub(r"(?m)^[>\s]+", "", text).split()


def as_printed(text: str) -> str:
    """A receipt or checkpoint that was indented, quoted or wrapped, with its lines put back.

    Only layout changes, and the result still has to pass the strict parser and the proof.
    """
    if re.match(rf">\S*\n[0-9]+\n|{re.escape(_PROOF)}\n(?:.+\n)+\n>\S*\n[0-9]+\n", text):
        return text  # The log's name itself starts with the quote mark.
    wrapped_hash = r"(?:[A-Za-z0-9+/] ?){43}="
    match = re.fullmatch(
        rf"(?:{re.escape(_PROOF)} extra ([A-Za-z0-9+/= ]+) index ([0-9]+)"
        rf"((?: {wrapped_hash}){{0,64}}) )?"
        rf"({_NAME}) ([0-9]+) ({wrapped_hash})((?: — {_NAME} [A-Za-z0-9+/ ]+(?:= ?=|=)?){{1,100}})",
        " ".join(unquoted(text)),
    )
    if not match:
        return text
    record, index, path, origin, size, root = (
        (part or "").replace(" ", "") for part in match.groups()[:6]
    )
    proof = [_PROOF, f"extra {record}", f"index {index}", *re.findall(_HASH, path), ""]
    signed = map(str.split, match[7].split(" — ")[1:])
    signatures = [f"— {name} {''.join(pieces)}" for name, *pieces in signed]
    return "\n".join([*(proof if index else ()), origin, size, root, "", *signatures, ""])
