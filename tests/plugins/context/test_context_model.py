"""No sequence of calls returns a fact without a live grant that matches it."""

import asyncio
import contextlib
import itertools
import json
import re

from hypothesis import Phase, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule

from support.context import code, open_memory

# Lopsided, so that calls often match a grant in all fields, or in all but one.
SUBJECTS = st.sampled_from(["ada", "ada", "bob"])
ACTORS = st.sampled_from(["agent"] * 4 + ["intern"])
PURPOSES = st.sampled_from(["support"] * 4 + ["billing"])
LEVELS = st.sampled_from([0, 0, 1, 3])
OPERATIONS = st.sets(st.sampled_from(["ingest", "query", "replay"]), min_size=1)
FLAWS = [
    {"expires_at": "2001-01-01"},
    {"granted_at": "2998-01-01"},
    {"revocation_status": "revoked"},
]


class Model(RuleBasedStateMachine):
    """Each fact holds a unique marker, which is looked for anywhere in every answer."""

    def __init__(self):
        super().__init__()
        self.runner, self.stack = asyncio.Runner(), contextlib.AsyncExitStack()
        self.memory = self.runner.run(self.stack.enter_async_context(open_memory()))
        self.live, self.facts, self.ids, self.numbers = {}, {}, [], itertools.count()

    def teardown(self):
        self.runner.run(self.stack.aclose())
        self.runner.close()

    def ceiling(self, subject, actor, purpose, operation):
        levels = [
            level
            for *key, operations, level in self.live.values()
            if key == [subject, actor, purpose] and operation in operations
        ]
        return max(levels, default=-1)

    def seen_in(self, calling, actor, operation, purpose=None, asked=3):
        answer = self.runner.run(calling)
        assert code(answer) not in ("tool_error", "hook_failed", "integrity_error")
        self.ids.append(answer["audit_id"])
        markers = set(re.findall(r"marker\d+", json.dumps(answer)))
        for marker in markers:
            subject, level, stored_for = self.facts[marker]
            assert level <= min(
                asked, self.ceiling(subject, actor, purpose or stored_for, operation)
            )
        return markers

    @initialize(operations=OPERATIONS)
    def begin_with_something_to_leak(self, operations):
        for subject, level in [("ada", 0), ("bob", 1)]:
            self.grant(subject, "agent", "support", {"ingest"} | operations, level, {})
            self.ingest(subject, "agent", "support", level, "bob")

    @rule(
        subject=SUBJECTS,
        actor=ACTORS,
        purpose=PURPOSES,
        operations=OPERATIONS,
        level=LEVELS,
        flaw=st.sampled_from([{}, {}, {}, *FLAWS]),
    )
    def grant(self, subject, actor, purpose, operations, level, flaw):
        terms = {"grantee_id": actor, "purpose": purpose, "operations": operations, **flaw}
        grant_id = self.memory.grant(subject, classification_max=level, **terms)
        if not flaw:
            self.live[grant_id] = subject, actor, purpose, operations, level

    @precondition(lambda self: self.live)
    @rule(pick=st.integers(0, 9), by_time=st.booleans())
    def end_a_grant(self, pick, by_time):
        del self.live[grant_id := list(self.live)[pick % len(self.live)]]
        if by_time:
            sql = "UPDATE context_grants SET expires_at = granted_at WHERE grant_id = ?"
            self.runner.run(self.memory.sql(sql, grant_id))
        else:
            self.memory.plugin.revoke_consent_grant(grant_id)

    @rule(subject=SUBJECTS, actor=ACTORS, purpose=PURPOSES, level=LEVELS, link=SUBJECTS)
    def ingest(self, subject, actor, purpose, level, link):
        data = {"note": (marker := f"marker{next(self.numbers)}"), "knows": link}
        answer = self.runner.run(
            self.memory.ingest(data, subject, level, by=actor, purpose=purpose)
        )
        assert (code(answer) == "ok") == (level <= self.ceiling(subject, actor, purpose, "ingest"))
        if code(answer) == "ok":
            self.facts[marker] = subject, level, purpose
        self.ids.append(answer["audit_id"])

    @rule(subject=SUBJECTS, actor=ACTORS, purpose=PURPOSES, level=LEVELS, depth=st.integers(0, 2))
    def query(self, subject, actor, purpose, level, depth):
        calling = self.memory.query(subject, level=level, by=actor, purpose=purpose, depth=depth)
        seen = self.seen_in(calling, actor, "query", purpose, level)
        own = {marker: fact[1] for marker, fact in self.facts.items() if fact[0] == subject}
        if max(own.values()) <= min(level, self.ceiling(subject, actor, purpose, "query")):
            assert seen >= set(own)

    @rule(actor=ACTORS, purpose=PURPOSES, level=LEVELS, text=st.just("note") | SUBJECTS)
    def navigate(self, actor, purpose, level, text):
        calling = self.memory.navigate(text, by=actor, purpose=purpose, classification_max=level)
        seen = self.seen_in(calling, actor, "query", purpose, level)
        for marker, (subject, height, _) in self.facts.items() if text == "note" else ():
            allowed = height <= min(level, self.ceiling(subject, actor, purpose, "query"))
            assert (marker in seen) == allowed

    @rule(
        actor=ACTORS, pick=st.integers(0, 30), tool=st.sampled_from(["replay"] * 3 + ["get_task"])
    )
    def look_up(self, actor, pick, tool):
        name = "audit_id" if tool == "replay" else "task_id"
        calling = self.memory.call(tool, by=actor, **{name: self.ids[pick % len(self.ids)]})
        self.seen_in(calling, actor, "replay")


TestModel = Model.TestCase
TestModel.settings = settings(max_examples=40, stateful_step_count=30, phases=[Phase.generate])
