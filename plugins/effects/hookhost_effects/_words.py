"""What the words in the names of tools and arguments mean."""

import functools
import re

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+")


def _set(words: str) -> frozenset[str]:
    return frozenset(words.split())


# Words in the name of an argument.
PATH = _set(
    "path paths file files filename filenames filepath filepaths pathname dir dirs directory "
    "directories folder folders glob globs attachment attachments"
)
FROM = _set("source sources src from input old")
TO = _set("destination dest dst target to output out new save")
ADDRESS = _set("url urls uri uris href endpoint webhook host hostname domain link links")
RECIPIENT = _set("cc bcc recipient recipients")
MAYBE_RECIPIENT = _set("to email emails address addresses channel participants attendees")
SHELL = _set("command commands cmd cmdline commandline argv")
FILTER = _set("exclude excludes ignore skip")
FOLDER_TO_WORK_IN = _set("cwd workdir working_dir working_directory repo_path repo_dir")
PATH_FORMATS = _set("path file-path directory-path")
ADDRESS_FORMATS = _set("uri url iri hostname idn-hostname")

# Words in the name of a tool.
MOVES, COPIES = _set("move mv rename"), _set("copy cp link symlink")
DELETES = _set("delete remove rm rmdir unlink trash erase")
EDITS = _set("edit patch replace update modify insert format")
WRITES = _set("write create save append put mkdir touch download export")
LISTS = _set("list ls tree info stat exists find glob sizes")
READS = LISTS | _set("read get search grep view show cat head tail diff log status load upload")
SENDS = _set("send post reply forward share invite notify message mail email publish")
ABOUT_FILES = PATH | MOVES | COPIES
SHOWS = _set("read load cat view show upload")
SURELY_SENDS = (SENDS - {"message", "mail", "email"}) | {"upload"}
CONTENT = _set("in text content contents string strings code")
_NOUNS = PATH | ADDRESS | SHELL | RECIPIENT


@functools.lru_cache(4096)
def split(name: str) -> tuple[str, ...]:
    return tuple(word.lower() for word in _WORD.findall(name[:256])) or ("",)


@functools.lru_cache(4096)
def of_argument(name: str) -> tuple[str, ...]:
    """The words of a name up to its noun: `file` for `file2`, `file_list` or `file_to_read`."""
    words = tuple(word.rstrip("0123456789") for word in split(name))
    for end, after in enumerate(words[1:], 1):
        is_last = end == len(words) - 1
        if words[end - 1] in _NOUNS and (
            after == "list" or len(after) < 2 if is_last else after == "to"
        ):
            return words[:end]
    return words
