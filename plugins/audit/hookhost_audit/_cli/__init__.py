"""The plugin's commands, under the names that the entry points use."""

from .checking import report, verify, verify_receipt
from .reading import log
from .signing import checkpoint, key, receipt

__all__ = ["checkpoint", "key", "log", "receipt", "report", "verify", "verify_receipt"]
