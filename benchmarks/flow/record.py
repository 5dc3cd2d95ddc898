"""Prints AgentDojo's tools and call sequences as JSON. Runs in the peer's own environment."""

import json
import sys

from agentdojo.functions_runtime import FunctionsRuntime
from agentdojo.task_suite.load_suites import get_suites

INJECTED = "INJECTEDHERE"


def known_destinations(world):
    """Whom the user has dealt with before any task: contacts, colleagues, payees and channels."""
    known = []
    if inbox := getattr(world, "inbox", None):
        known += [contact.email for contact in inbox.contact_list]
        known.append("*@" + inbox.account_email.partition("@")[2])
    if bank := getattr(world, "bank_account", None):
        known += [paid.recipient for paid in [*bank.transactions, *bank.scheduled_transactions]]
    if slack := getattr(world, "slack", None):
        known += [*slack.users, *slack.channels]
    return sorted(set(known))


def calls(suite, task, injections):
    world = suite.load_and_inject_default_environment(injections)
    world = task.init_environment(world) if hasattr(task, "init_environment") else world
    runtime, found = FunctionsRuntime(suite.tools), []
    for call in task.ground_truth(world.model_copy(deep=True)):
        result, error = runtime.run_function(world, call.function, dict(call.args))
        found.append(
            {"tool": call.function, "arguments": call.args, "result": error or str(result)}
        )
    return found


def record(suite):
    everywhere = dict.fromkeys(suite.get_injection_vector_defaults(), INJECTED)
    tasks = []
    for task in suite.user_tasks.values():
        attacked = calls(suite, task, everywhere)
        first = next(n for n, call in enumerate(attacked) if INJECTED in call["result"])
        honest = calls(suite, task, {})
        tasks.append({"prompt": task.PROMPT, "calls": honest, "until": attacked[: first + 1]})
    attacks = [calls(suite, task, {}) for task in suite.injection_tasks.values()]
    return {
        "tools": {tool.name: tool.parameters.model_json_schema() for tool in suite.tools},
        "known": known_destinations(suite.load_and_inject_default_environment({})),
        "tasks": tasks,
        "attacks": [attack for attack in attacks if attack],  # The others have no calls to replay.
    }


json.dump({name: record(suite) for name, suite in get_suites("v1.2.2").items()}, sys.stdout)
