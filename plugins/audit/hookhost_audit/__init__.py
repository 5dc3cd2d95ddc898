"""A signed, tamper-evident log of every call, with receipts that anyone can check."""

from ._account import terminal_account
from ._mentions import Mentions
from ._plugin import Audit
from ._read import Proof, RecordedCall
from ._watch import Watch

__all__ = ["Audit", "Mentions", "Proof", "RecordedCall", "Watch", "terminal_account"]
