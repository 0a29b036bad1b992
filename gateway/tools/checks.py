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
from gateway.workspace.confinement import sandbox_problem
from gateway.workspace.targets import with_targets

WAIT_S = 30

CheckId = Annotated[str, Meta(max_length=200, description="One of the project's `checks`.")]
Targets = Annotated[
    tuple[Annotated[str, Meta(max_length=1000)], ...],
    Meta(max_length=50, description="Only these files or tests, such as tests/a.py::test_b."),
]


class RunCheck(InProject):
    check_id: CheckId
    targets: Targets = ()


class Checked(Submitted):
    wait_timed_out: bool


@tool("Run a check", read_only=False, idempotent=False, open_world=True)
async def run_check(call: Call, args: RunCheck) -> Checked:
    """Runs one of the checks that list_projects shows, as a task, and waits up to 30 s for it. If
    `wait_timed_out`, go on with await_task. `status: failed` means that the check found problems;
    `result` leads with them. In a thread's copy it waits for the thread's earlier tasks, and tests
    the copy's code. With `sandbox: none` that code runs unconfined, so read the diff first."""

    def request(place: Place) -> QueueTask:
        check_id = require_check(place, args.check_id)
        with_targets(
            checks_of(place.project, place.policy.root)[check_id], args.targets, place.policy
        )
        if any(call.masker.mask(target) != target for target in args.targets):
            raise Refusal("invalid_argument", "A target holds a secret. Name its file alone.")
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
            fingerprint=digest(call, "check", args.project_id, cwd, check_id, args.targets),
            targets=args.targets,
        )

    task, repeated = await submit(call, await in_place(call, args, request))
    task = await wait_for(call, task.task_id, WAIT_S)
    view = fields_of(await full_view(call, task))
    return Checked(**view, deduplicated=repeated, wait_timed_out=task.outcome is None)


TOOLS = [run_check]


def require_check(place: Place, name: str) -> str:
    """Return a check's id, or refuse one that is unknown or can't be confined. This blocks."""
    place.policy.admit("")
    check_id = "typecheck" if name == "check" else name
    checks = checks_of(place.project, place.policy.root)
    if check_id not in checks:
        raise Refusal(
            "not_found",
            f"This project has no {check_id} check. It has: {listed(checks)}. The user can add "
            "one under `checks` in the config; a script that watches for changes is left out.",
        )
    if place.project.confinement and (problem := sandbox_problem()):
        raise Refusal("unavailable", problem)
    return check_id
