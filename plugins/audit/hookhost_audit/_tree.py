"""The Merkle tree of RFC 6962, section 2.1, as plain functions over hashes.

A tree of any size is a row of complete subtrees, largest first. Their hashes are its *peaks*,
and are all that is needed to append to it or to find its root.
"""

from collections.abc import Callable, Iterator, Sequence
from hashlib import sha256

HASH_SIZE = 32


def leaf_hash(data: bytes) -> bytes:
    return sha256(b"\x00" + data).digest()


def node_hash(left: bytes, right: bytes) -> bytes:
    return sha256(b"\x01" + left + right).digest()


def append(peaks: bytes, size: int, data: bytes) -> tuple[bytes, bytes]:
    """Add a leaf. Returns the new peaks, and the hash of each subtree that it completes."""
    top = completed = leaf_hash(data)
    while size & 1:
        top = node_hash(peaks[-HASH_SIZE:], top)
        peaks, completed, size = peaks[:-HASH_SIZE], completed + top, size >> 1
    return peaks + top, completed


def append_subtree(peaks: bytes, size: int, count: int, top: bytes) -> bytes:
    """Add `count` leaves by their subtree's hash. It is a power of two that divides `size`."""
    size //= count
    while size & 1:
        top = node_hash(peaks[-HASH_SIZE:], top)
        peaks, size = peaks[:-HASH_SIZE], size >> 1
    return peaks + top


def subtrees(start: int, end: int) -> Iterator[tuple[int, int]]:
    """The fewest complete subtrees that cover these leaves, each as its start and count."""
    while start < end:
        count = 1 << (end - start).bit_length() - 1
        count = min(count, start & -start or count)
        yield start, count
        start += count


def root(peaks: bytes) -> bytes:
    if not peaks:
        return sha256().digest()
    top = peaks[-HASH_SIZE:]
    for end in range(len(peaks) - HASH_SIZE, 0, -HASH_SIZE):
        top = sha256(b"\x01" + peaks[end - HASH_SIZE : end] + top).digest()  # `node_hash`, inline.
    return top


def _siblings(index: int, size: int) -> list[tuple[int, int]]:
    """The spans of leaves whose hashes make up the audit path (2.1.1), from the leaf upwards."""
    start, end, spans = 0, size, []
    while end - start > 1:
        middle = start + (1 << (end - start - 1).bit_length() - 1)
        if index < middle:
            spans.append((middle, end))
            end = middle
        else:
            spans.append((start, middle))
            start = middle
    return spans[::-1]


def prove_inclusion(
    index: int, size: int, completed_by: Callable[[list[int]], dict[int, bytes]]
) -> list[bytes]:
    """The audit path. `completed_by` fetches what `append` returned for each of some leaves."""
    plans = []
    for start, end in _siblings(index, size):
        plan = []
        while start < end:
            level = (end - start).bit_length() - 1
            start += 1 << level
            plan.append((start - 1, level * HASH_SIZE))
        plans.append(plan)
    stored = completed_by([leaf for plan in plans for leaf, _ in plan])
    return [
        root(b"".join(stored.get(leaf, b"")[at : at + HASH_SIZE] for leaf, at in plan))
        for plan in plans
    ]


def check_inclusion(data: bytes, index: int, size: int, path: Sequence[bytes], top: bytes) -> bool:
    """Whether `path` proves that `data` is leaf `index` of the tree with this size and root."""
    spans = _siblings(index, size)
    if not 0 <= index < size or len(path) != len(spans):
        return False
    found = leaf_hash(data)
    for (start, _), sibling in zip(spans, path, strict=True):
        found = node_hash(sibling, found) if start < index else node_hash(found, sibling)
    return found == top
