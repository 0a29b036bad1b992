"""The tool that runs a project's checks."""

from typing import Annotated

from msgspec import Meta

from gateway.domain.commands import QueueTask
from gateway.domain.values import Text
from gateway.errors import Refusal, listed
from gateway.tools.context import Call, new_id
from gateway.tools.definition import fields_of, tool
from gateway.tools.delegation import Submitted, digest, full_view, submit, wait_for
from gateway.tools.places import InProject, Place, in_place
from gateway.workspace.checks import checks_of

WAIT_S = 30


class RunCheck(InProject):
    check_id: Annotated[str, Meta(max_length=200, description="One of the project's `checks`.")]


class Checked(Submitted):
    wait_timed_out: bool


@tool("Run a check", read_only=False, idempotent=False, open_world=True)
async def run_check(call: Call, args: RunCheck) -> Checked:
    """Runs one of the checks that list_projects shows, as a task, and waits up to 30 s for it. If
    `wait_timed_out`, go on with await_task. `status: failed` means that the check found problems,
    and `result` has the end of its output. A check runs the project's own code. In a thread's
    copy it waits for the thread's earlier tasks, and runs code that the agent wrote, outside the
    agent's sandbox: read the diff first."""
    check_id = "typecheck" if args.check_id == "check" else args.check_id

    def request(place: Place) -> QueueTask:
        place.policy.admit("")
        checks = checks_of(place.project, place.policy.root)
        if check_id not in checks:
            raise Refusal(
                "not_found",
                f"This project has no {check_id} check. It has: {listed(checks)}. The user can add "
                "one under `checks` in the config; a script that watches for changes is left out.",
            )
        cwd = str(place.policy.root)
        return QueueTask(
            task_id=new_id("task"),
            kind="check",
            project_id=args.project_id,
            project_path=str(place.project.path),
            cwd=cwd,
            thread_id=args.thread_id if place.copy else None,
            isolation="copy" if place.copy else "none",
            check_id=check_id,
            prompt=Text(""),
            fingerprint=digest(call, "check", args.project_id, cwd, check_id),
        )

    task, repeated = await submit(call, await in_place(call, args, request))
    task = await wait_for(call, task.task_id, WAIT_S)
    view = fields_of(await full_view(call, task))
    return Checked(**view, deduplicated=repeated, wait_timed_out=task.outcome is None)


TOOLS = [run_check]
