"""The ten tools: what a model is told about each, and which functions check and run it."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import attrs

from hookhost import Transaction

from . import _recall, _remember, _replay, _reviews, _tasks
from ._visit import Visit


@attrs.frozen
class Definition:
    description: str
    run: Callable[[Visit], Awaitable[dict[str, Any]]]
    admit: Callable[[Visit, Transaction], object] | None
    required: Mapping[str, Any]
    optional: Mapping[str, Any] = {}
    read_only: bool = False

    def schema(self) -> dict[str, Any]:
        return {
            "type": "object",
            "properties": {**self.required, **self.optional},
            "required": list(self.required),
            "additionalProperties": False,
        }


def _line(description: str, least: int = 1, most: int = 256) -> dict[str, Any]:
    limits = {"minLength": least, "maxLength": most, "pattern": r"^[^\x00-\x1f\x7f]*$"}
    return {"type": "string", "description": description, **limits}


def _number(description: str, least: int, default: int, **limits: int) -> dict[str, Any]:
    return {
        "type": "integer",
        "description": description,
        "minimum": least,
        "default": default,
        **limits,
    }


_OBJECT = {"type": "object"}
_SUBJECT = _line("The person or thing that this is about.")
_PURPOSE = _line("What the data is for, exactly as its consent grant says.", least=0)
_ID = _line("An id that a tool returned.")
_ACTOR = {"actor": _line("Recorded as a claim. It does not change who you are.")}
_RETRY = {"idempotency_key": _line("Repeating a call with the same key stores nothing new.")}
_ABOUT = {"subject_id": _line("Give it when the payload is about someone. It then needs consent.")}
_READING = {
    "classification_max": _number("The highest level to read, 0 to 3. Grants cap it.", 0, 0),
    "limit": _number("Facts on a page.", 1, 50, maximum=200),
    "cursor": _line("The next_cursor of the previous page.", most=300),
}
_PROVENANCE = {
    "type": "object",
    "properties": {
        # Untyped, so that whatever is wrong with it is answered by the provenance barrier.
        "source_id": {"description": "Required text: where the data came from."},
        "classification": _number(
            "0 public, 1 internal, 2 identifies a person, 3 highly sensitive.", 0, 0, maximum=3
        ),
        "chain_of_custody": {"type": "array", "items": {"type": "string"}},
        "model_id": {"type": "string"},
    },
}

TOOLS = {
    "ingest": Definition(
        "Remember a fact about a subject. Needs consent. Facts accumulate, and a value that is "
        "another subject's id links the two.",
        _remember.ingest,
        _remember.admit_ingest,
        {"data": _OBJECT, "provenance": _PROVENANCE, "purpose": _PURPOSE, "subject_id": _SUBJECT},
        _ACTOR | _RETRY,
    ),
    "query": Definition(
        "Read the facts about subjects, newest first. Needs consent for each.",
        _recall.query,
        _recall.admit_query,
        {
            "purpose": _PURPOSE,
            "subject_ids": {"type": "array", "items": _SUBJECT, "minItems": 1, "maxItems": 100},
        },
        _ACTOR | _READING | {"depth": _number("Links to follow.", 0, 0, maximum=5)},
        read_only=True,
    ),
    "review": Definition(
        'Poll a review. Action "approve" asks the person to approve it; "veto" withdraws it.',
        _reviews.review,
        None,
        {"audit_id": _ID},
        _ACTOR | {"action": {"type": "string", "description": "approve or veto; omit to poll."}},
    ),
    "commit": Definition(
        "Record an event, such as app.report_sent. To move a task, commit agent.task.working, "
        ".input_required, .completed, .failed or .cancelled with the payload {task_id, message?, "
        "artifacts?, review_id?}.",
        _remember.commit,
        _remember.admit_commit,
        {"event_type": {"type": "string", "maxLength": 128}, "payload": _OBJECT},
        _ACTOR | _RETRY | _ABOUT,
    ),
    "replay": Definition(
        "Show one of your earlier calls as it was recorded, with proof. Nothing runs again.",
        _replay.replay,
        _replay.admit,
        {"audit_id": _ID},
        _ACTOR,
        read_only=True,
    ),
    "create_task": Definition(
        "Store a task. Move it with commit, and read it with get_task.",
        _remember.create_task,
        _remember.admit_payload,
        {"name": _line("A short title.")},
        _ACTOR | _ABOUT | {"description": {"type": "string", "default": ""}, "payload": _OBJECT},
    ),
    "get_task": Definition(
        "Read one of your tasks as it stands now.",
        _tasks.get_task,
        _tasks.admit_get,
        {"task_id": _ID},
        _ACTOR,
        read_only=True,
    ),
    "relate": Definition(
        "Remember a public (level 0) sentence about a subject. Needs consent to ingest.",
        _remember.relate,
        _remember.admit_relate,
        {"text": {"type": "string"}, "subject": _SUBJECT},
        {"source": {"type": "string", "default": "mcp"}, "purpose": _PURPOSE},
    ),
    "navigate": Definition(
        "Search the facts that you have consent to query, best match first.",
        _recall.navigate,
        _recall.admit_navigate,
        {
            "purpose": _PURPOSE,
            "query": {
                "type": "string",
                "description": "Words, or a subject id.",
                "maxLength": 2000,
            },
        },
        _READING,
        read_only=True,
    ),
    "govern": Definition(
        "Ask a person to review an action before you take it. Returns the id to give to review.",
        _reviews.govern,
        None,
        {
            "action_type": {"type": "string", "minLength": 1, "maxLength": 2000},
            "reversible": {"type": "boolean"},
            "consequential": {"type": "boolean"},
        },
    ),
}
