"""Running a project's check: the work of a check task."""

from pathlib import Path

from msgspec.structs import replace

from eventlog import BlobStore
from gateway.actors.config import ConfigSnapshot
from gateway.actors.link import TaskLink
from gateway.actors.output import TAIL_BYTES
from gateway.actors.runs import Plan, Runs
from gateway.domain.admission import project_for
from gateway.domain.commands import FinishTask, StartTask
from gateway.domain.values import TaskFailure
from gateway.store import outputs
from gateway.text import fit
from gateway.workspace.checks import checks_of
from gateway.workspace.commands import project_command

RESULT_LENGTH = 16_000


class Check:
    def __init__(
        self, link: TaskLink, runs: Runs, config: ConfigSnapshot, blobs: BlobStore
    ) -> None:
        self._request = link.request
        self._runs = runs
        self._config = config
        self._blobs = blobs
        self._planned: Plan | None = None

    def prepare(self) -> StartTask:
        self._planned = self._plan()
        return StartTask(self._request.task_id, self._runs.describe(self._planned.launch))

    async def perform(self) -> None:
        await self._runs.execute("check", lambda: self._planned or self._plan())
        if code := self._runs.exit_code:
            message = f"It ended with exit code {code}. `result` has its output."
            raise TaskFailure("check_failed", message)

    def conclude(self, ending: FinishTask) -> FinishTask:
        """Make the end of the output the result, since that is where tools sum up."""
        output = self._runs.output
        tail = output.tail()
        end = fit(tail[::-1], RESULT_LENGTH)[::-1]
        is_cut = len(end) < len(tail) or output.printed_bytes > TAIL_BYTES
        result = outputs.keep_text(self._blobs, end)
        return replace(ending, exit_code=self._runs.exit_code, result=result, result_is_tail=is_cut)

    def _plan(self) -> Plan:
        request, config = self._request, self._config
        project = project_for(request, config.settings)
        checks = checks_of(project, Path(request.cwd))
        argv = next((argv for name, argv in checks.items() if name == request.check_id), None)
        if argv is None:
            raise TaskFailure("config_changed", "The project no longer has this check.")
        return Plan(project_command(argv, request.cwd, project.check_timeout_s, config.tokens))
