"""An agent's turn in its thread: the work of an agent task."""

import os
import uuid
from contextlib import suppress

import trio
from msgspec.structs import replace

from gateway.actors import isolation, recording
from gateway.actors.check import project_command
from gateway.actors.run import STEP_LENGTH, Run, TimedOut
from gateway.actors.runtime import Runtime, agent_environment
from gateway.agents import ADAPTERS
from gateway.agents.base import SESSION_ID, Session, Verdict
from gateway.domain import decide
from gateway.domain import events as ev
from gateway.domain.states import Task, Thread
from gateway.domain.values import TaskError, TaskFailure, Text
from gateway.errors import Refusal
from gateway.runner.child import Launch
from gateway.runner.programs import ProgramError, resolve
from gateway.settings import Project
from gateway.store import outputs
from gateway.text import encodable, shorten

ERROR_LENGTH = 2000


class Turn:
    def __init__(self, runtime: Runtime, task: Task, thread: Thread) -> None:
        self._runtime = runtime
        self._request = task.request
        self._thread = thread
        self._tree_before: str | None = None
        self._has_run = False

    def prepare(self) -> ev.TaskStarted:
        runtime, thread = self._runtime, self._thread
        self._agent = decide.agent_for(thread, runtime.settings)
        if not os.path.isdir(thread.project_path):
            raise ProgramError(f"The project's folder {thread.project_path} does not exist.")
        self._run = Run(runtime, self._request)
        session_id = thread.provider_session_id
        resumable = session_id and SESSION_ID.fullmatch(session_id)
        self._plan(Session(session_id, thread.session_total) if session_id and resumable else None)
        argv, names = self._run.describe(self._launch)
        return ev.TaskStarted(self._request.task_id, argv, names, self._adapter.session_id)

    async def perform(self) -> None:
        journal, task_id = self._runtime.journal, self._request.task_id
        if self._thread.isolation == "copy":
            await self._prepare_copy()
        await self._take_snapshot()
        verdict = await self._run_agent()
        if verdict.never_began:
            await trio.to_thread.run_sync(self._plan, None)
            await journal.commit(
                ev.SessionBound(task_id, self._adapter.session_id),
                ev.ProgramAdded(task_id, "new_session", *self._run.describe(self._launch)),
            )
            verdict = await self._run_agent()
        if verdict.error:
            message = verdict.error.message
            if verdict.error.code == "session_lost":
                await journal.commit(ev.SessionBound(task_id, None))
                message += " The next resume_thread starts afresh, so repeat the context in it."
            raise TaskFailure(verdict.error.code, message)

    def conclude(self, ending: ev.TaskFinished) -> ev.TaskFinished:
        blobs, masker = self._runtime.folder.blobs, self._run.masker
        verdict = self._verdict()
        result: Text | None = None
        if self._has_run and not self._adapter.prints_json:
            result = outputs.text_of(blobs, ending.stdout, masker)
        elif verdict.result is not None:
            result = outputs.keep_text(blobs, masker.mask(verdict.result))
        error = ending.error
        if error:
            error = TaskError(error.code, _both_ends(masker.mask(encodable(error.message))))
        return replace(
            recording.with_changes(self._runtime, self._request, self._tree_before, ending, masker),
            error=error,
            exit_code=self._run.exit_code,
            result=result,
            usage=verdict.usage,
            session_total=verdict.session_total,
        )

    async def _prepare_copy(self) -> None:
        runtime, thread = self._runtime, self._thread
        try:
            if thread.baseline:
                await trio.to_thread.run_sync(isolation.require_copy, thread)
                return
            copied = await trio.to_thread.run_sync(isolation.make_copy, runtime, thread)
            await self._set_up(runtime.settings.project(thread.project_id))
            tree = await trio.to_thread.run_sync(
                isolation.snapshots_of(runtime, thread).take_baseline
            )
        except (Refusal, ProgramError, OSError) as error:
            raise TaskFailure("setup_failed", str(error)) from None
        before_setup = None if copied == tree else copied
        await runtime.journal.commit(ev.CopyPrepared(self._request.task_id, tree, before_setup))

    async def _set_up(self, project: Project) -> None:
        if not project.setup:
            return
        runtime, run = self._runtime, self._run
        launch = await trio.to_thread.run_sync(
            project_command, project.setup, self._thread.cwd, runtime.tokens
        )
        await runtime.journal.commit(
            ev.ProgramAdded(self._request.task_id, "setup", *run.describe(launch))
        )
        with suppress(TimedOut):
            await run.execute(launch, project.check_timeout_s, is_preparation=True)
        if run.exit_code != 0:
            how = "timed out" if run.exit_code is None else f"ended with exit code {run.exit_code}"
            output = await trio.to_thread.run_sync(run.output)
            raise TaskFailure("setup_failed", f"`setup` {how}; a resume tries it again.\n{output}")

    async def _take_snapshot(self) -> None:
        """Failing to record is no reason not to run."""
        journal, task_id = self._runtime.journal, self._request.task_id
        try:
            tree = await trio.to_thread.run_sync(recording.snapshot, self._runtime, self._request)
        except (Refusal, OSError) as error:
            text = f"Its changes can't be recorded: {self._run.masker.mask(encodable(str(error)))}"
            await journal.commit(ev.StepRecorded(task_id, "warning", shorten(text, STEP_LENGTH)))
            return
        if tree:
            await journal.commit(ev.SnapshotTaken(task_id, tree))
            self._tree_before = tree

    def _plan(self, session: Session | None) -> None:
        runtime, request = self._runtime, self._request
        self._adapter = ADAPTERS[self._agent.adapter](self._agent, session, str(uuid.uuid4()))
        env = agent_environment(self._agent, runtime.tokens)
        stored = Text("", request.raw_prompt) if request.raw_prompt else request.prompt
        stdin = self._adapter.stdin(outputs.whole_text(runtime.folder.blobs, stored))
        self._launch = Launch(resolve(self._adapter.argv(), env), request.cwd, env, stdin.encode())

    async def _run_agent(self) -> Verdict:
        self._has_run = True
        await self._run.execute(self._launch, self._agent.timeout_s, self._adapter)
        return await trio.to_thread.run_sync(self._verdict)

    def _verdict(self) -> Verdict:
        verdict = self._adapter.verdict(self._run.exit_code, self._run.stderr())
        if self._adapter.missed_line:
            message = "Its answer may be in a line too long to parse. Read the task's stdout."
            return replace(verdict, error=TaskError("output_limit", message), result=None)
        return verdict


def _both_ends(message: str) -> str:
    """A provider names the cause first, and a crash names it last."""
    half = ERROR_LENGTH // 2
    return message if len(message) <= ERROR_LENGTH else f"{message[:half]} … {message[-half:]}"
