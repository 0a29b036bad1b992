"""Running a project's check: the work of a check task."""

import os
from pathlib import Path

from msgspec.structs import replace

from gateway.actors.run import TAIL_BYTES, Run
from gateway.actors.runtime import Runtime
from gateway.domain import events as ev
from gateway.domain.states import Task
from gateway.domain.values import TaskFailure
from gateway.runner.child import Launch
from gateway.runner.environment import child_environment
from gateway.runner.programs import ProgramError, resolve
from gateway.store import outputs
from gateway.text import fit
from gateway.workspace.checks import CHECK_VARIABLES, checks_of

RESULT_LENGTH = 16_000


class Check:
    def __init__(self, runtime: Runtime, task: Task) -> None:
        self._runtime = runtime
        self._request = task.request

    def prepare(self) -> ev.TaskStarted:
        runtime, request = self._runtime, self._request
        project = runtime.settings.projects.get(request.project_id)
        if project is None or str(project.path) != request.project_path:
            raise TaskFailure("config_changed", "The project has left the config, or moved.")
        checks = checks_of(project, Path(request.cwd))
        argv = next((argv for name, argv in checks.items() if name == request.check_id), None)
        if argv is None:
            raise TaskFailure("config_changed", "The project no longer has this check.")
        self._timeout_s = project.check_timeout_s
        self._run = Run(runtime, request)
        self._launch = project_command(argv, request.cwd, runtime.tokens)
        return ev.TaskStarted(request.task_id, *self._run.describe(self._launch))

    async def perform(self) -> None:
        await self._run.execute(self._launch, self._timeout_s)
        if self._run.exit_code:
            message = f"It ended with exit code {self._run.exit_code}. `result` has its output."
            raise TaskFailure("check_failed", message)

    def conclude(self, ending: ev.TaskFinished) -> ev.TaskFinished:
        """The result is the end of the output, which is where tools sum up."""
        output = self._run.output()
        end = fit(output[::-1], RESULT_LENGTH)[::-1]
        is_cut = len(end) < len(output) or self._run.printed_bytes > TAIL_BYTES
        result = outputs.keep_text(self._runtime.folder.blobs, end)
        return replace(ending, exit_code=self._run.exit_code, result=result, result_is_tail=is_cut)


def project_command(argv: tuple[str, ...], cwd: str, tokens: tuple[str, ...]) -> Launch:
    """A command of the project's own, with no provider's key. `./gradlew` starts at `cwd`."""
    if not os.path.isdir(cwd):
        raise ProgramError(f"The folder {cwd} does not exist.")
    program, *arguments = argv
    if os.path.dirname(program):
        program = os.path.normpath(os.path.join(cwd, os.path.expanduser(program)))
    env = child_environment(fixed=CHECK_VARIABLES, tokens=tokens)
    return Launch(resolve([program, *arguments], env), cwd, env)
