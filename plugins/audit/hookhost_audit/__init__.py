"""A signed, tamper-evident log of every call, with receipts that anyone can check."""

from ._plugin import Audit
from ._read import Proof, RecordedCall

__all__ = ["Audit", "Proof", "RecordedCall"]
