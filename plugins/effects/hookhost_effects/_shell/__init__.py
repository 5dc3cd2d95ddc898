"""What a command line would do."""

from hookhost import Effect


def effects_of(line: str, cwd: str, home: str) -> list[Effect]:
    unknown = {"unknown": True}
    return [
        Effect("run", line, {"name": "?", **unknown}),
        Effect("read", "?", unknown),
        Effect("write", "?", unknown),
        Effect("delete", "?", unknown),
        Effect("send", "?", unknown),
    ]
