"""Text that a call would put somewhere."""

import attrs


@attrs.frozen
class Write:
    text: str
    paths: tuple[str, ...] = ()
    """Where it goes, as the call names it; none if that is not known to be a file."""
    old: str | None = None
    """The text that it replaces: "" if it is only added, None if it may replace anything."""
    guessed: bool = False
    """The paths are merely words of a command, and count only where there is such a file."""
    source: str | None = None
    """For a move or a copy, the file that has the text."""
    argument: str = ""
    """The argument that holds the paths."""
