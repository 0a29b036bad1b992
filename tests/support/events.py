"""Events for tests that need a history but no processes."""

from gateway.domain import events as ev
from gateway.domain.values import Text


def queued(task_id, thread_id="thread", prompt="hello", **fields):
    defaults = {
        "kind": "agent",
        "project_id": "shop",
        "project_path": "/shop",
        "cwd": "/shop",
        "agent": "codex",
        "adapter": "codex",
        "fingerprint": prompt,
    }
    return ev.TaskQueued(task_id, thread_id=thread_id, prompt=Text(prompt), **defaults | fields)


def started(task_id, session=None):
    return ev.TaskStarted(task_id, ("codex",), ("PATH",), session)
