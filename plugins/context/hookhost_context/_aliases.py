"""The texts by which a subject may appear in the calls of other tools."""

import contextlib
import json
import re
from collections.abc import Iterable
from typing import Any

from hookhost import HookhostError, Host
from hookhost_audit import Mentions

_ADDRESS = re.compile(r"(?<![\w.+-])[\w.+-]{1,64}@[\w-]{1,63}(?:\.[\w-]{1,63}){1,8}")
_OWN_ADDRESS = re.compile(r"e[-_ ]?mail([-_ ]?address)?|mail|address", re.IGNORECASE)
_MOST = 20


def aliases(host: Host, held: dict[str, Any], given: Iterable[str]) -> tuple[list[str], list[str]]:
    """The texts to look for, and other addresses in the subject's data, which may be anybody's."""
    texts = list(given)
    with contextlib.suppress(HookhostError):  # An id such as "7" would match nearly anything.
        Mentions(host, [held["subject_id"]])
        texts.insert(0, held["subject_id"])
    own = [
        value
        for fact in held["facts"]
        for name, value in fact["data"].items()
        if _OWN_ADDRESS.fullmatch(name) and isinstance(value, str) and _ADDRESS.fullmatch(value)
    ]
    texts = list(dict.fromkeys(texts + list(dict.fromkeys(own))[-_MOST:]))
    kept = json.dumps([held["facts"], held["events"]], ensure_ascii=False)
    found = _ADDRESS.findall(re.sub(r"\\.", " ", kept))
    return texts, [address for address in dict.fromkeys(found) if address not in texts][:_MOST]
