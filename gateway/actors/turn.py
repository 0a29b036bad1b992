"""An agent's turn in its thread: the work of an agent task."""

import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import partial

import trio
from msgspec.structs import replace

from gateway.actors.config import ConfigSnapshot
from gateway.actors.link import TaskLink
from gateway.actors.loop import Stopping
from gateway.actors.programs import agent_command, agent_environment
from gateway.actors.runs import Plan, Runs, TimedOut
from gateway.agents import adapter_named
from gateway.agents.base import SESSION_ID, Activity, Adapter, Verdict
from gateway.domain import commands as cmd
from gateway.domain.admission import agent_for, project_for
from gateway.domain.events import RunnerStarted
from gateway.domain.states import Thread
from gateway.domain.values import Purpose, Session, TaskError, TaskFailure, Text
from gateway.errors import Refusal
from gateway.runner.client import Launch
from gateway.runner.programs import ProgramError, resolve
from gateway.store import outputs
from gateway.text import encodable
from gateway.workspace.changes.recording import Recorder
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.commands import project_command
from gateway.workspace.workspaces import Workspaces

ERROR_LENGTH = 2000


class Turn:
    def __init__(
        self, link: TaskLink, runs: Runs, config: ConfigSnapshot, workspaces: Workspaces
    ) -> None:
        self._link = link
        self._request = link.request
        self._runs = runs
        self._config = config
        self._workspaces = workspaces
        self._recorder = Recorder(workspaces, config.settings, link.request)
        self._adapter_type = adapter_named(link.request.adapter)
        self._planned: Plan | None = None
        self._adapter: Adapter | None = None  # of the latest run

    @property
    def _thread(self) -> Thread:
        assert self._link.thread, "an agent's task always has a thread"
        return self._link.thread

    def prepare(self) -> cmd.StartTask:
        self._planned = plan = self._plan("agent")
        session_id = self._adapter_type(plan.resumed, plan.new_session_id).session_id
        return cmd.StartTask(self._request.task_id, self._runs.describe(plan.launch), session_id)

    async def perform(self) -> None:
        link = self._link
        if self._thread.isolation == "copy":
            await self._prepare_copy()
        if not (link.task.tree_before or link.task.run_for("agent")):
            await self._take_snapshot()
        verdict = await self._run_agent("agent", lambda: self._planned or self._plan("agent"))
        if verdict.never_began:
            verdict = await self._run_agent("new_session", partial(self._plan, "new_session"))
        if verdict.error:
            message = verdict.error.message
            if verdict.error.code == "session_lost":
                await link.report(cmd.BindSession(link.task_id, None))
                message += " The next resume_thread starts afresh, so repeat the context in it."
            raise TaskFailure(verdict.error.code, message)

    def conclude(self, ending: cmd.FinishTask) -> cmd.FinishTask:
        blobs, masker = self._workspaces.state.blobs, self._runs.output.masker
        verdict = self._verdict()
        result: Text | None = None
        if self._adapter and not self._adapter.prints_json:
            result = outputs.text_of(blobs, ending.stdout, masker)
        elif verdict.result is not None:
            result = outputs.keep_text(blobs, masker.mask(verdict.result))
        error = ending.error
        if error:
            error = TaskError(error.code, _both_ends(masker.mask(encodable(error.message))))
        before = self._link.task.tree_before
        return replace(
            ending,
            error=error,
            exit_code=self._runs.exit_code,
            result=result,
            usage=verdict.usage,
            session_total=verdict.session_total,
            changes=self._recorder.changes_since(before, masker) if before else None,
        )

    async def _prepare_copy(self) -> None:
        """Make the copy and run `setup` in it, as far as this task hasn't done so yet."""
        link, settings = self._link, self._config.settings
        copy = ThreadCopy(self._workspaces, settings, self._thread)
        try:
            if not self._thread.baseline and not link.task.copied_tree:
                project_for(self._request, settings)
                with self._runs.stoppable():
                    tree = await trio.to_thread.run_sync(
                        copy.make, trio.from_thread.check_cancelled
                    )
                await link.report(cmd.RecordCopy(link.task_id, tree))
            if link.task.run_for("setup") or (
                not self._thread.baseline and project_for(self._request, settings).setup
            ):
                await self._set_up()
            if not self._thread.baseline:
                tree = await trio.to_thread.run_sync(lambda: copy.snapshots.take_baseline())
                await link.report(cmd.RecordBaseline(link.task_id, tree))
            elif not link.task.run_for("agent"):
                await trio.to_thread.run_sync(copy.require_baseline)
        except Stopping:
            raise
        except (Refusal, ProgramError, OSError) as error:
            raise TaskFailure("setup_failed", str(error)) from None

    async def _set_up(self) -> None:
        def plan() -> Plan:
            project = project_for(self._request, self._config.settings)
            if not project.setup:
                raise TaskFailure("config_changed", "The project no longer has a `setup`.")
            limit, tokens = project.check_timeout_s, self._config.tokens
            return Plan(project_command(project.setup, self._request.cwd, limit, tokens))

        with suppress(TimedOut):
            await self._runs.execute("setup", plan)
        if (code := self._runs.exit_code) != 0:
            how = "timed out" if code is None else f"ended with exit code {code}"
            output = await trio.to_thread.run_sync(self._runs.output.tail)
            raise TaskFailure("setup_failed", f"`setup` {how}; a resume tries it again.\n{output}")

    async def _take_snapshot(self) -> None:
        """Record the folder as it is before the run. Failing to is no reason not to run."""
        link = self._link
        try:
            tree = await trio.to_thread.run_sync(self._recorder.snapshot)
        except (Refusal, OSError) as error:
            warning = Activity("warning", f"Its changes can't be recorded: {error}")
            step = self._runs.output.step(warning, (len(link.task.runs) + 1,))
            await link.report(cmd.RecordSteps(link.task_id, (step,)))
        else:
            if tree:
                await link.report(cmd.RecordSnapshot(link.task_id, tree))

    def _plan(self, purpose: Purpose) -> Plan:
        request, thread, config = self._request, self._thread, self._config
        agent = agent_for(request, config.settings)
        if not os.path.isdir(thread.project_path):
            raise ProgramError(f"The project's folder {thread.project_path} does not exist.")
        known = thread.provider_session_id or ""
        can_resume = purpose == "agent" and SESSION_ID.fullmatch(known)
        resumed, new_id = Session(known, thread.session_total) if can_resume else None, uuid.uuid4()
        adapter = self._adapter_type(resumed, str(new_id))
        env = agent_environment(agent, config.tokens)
        stored = Text("", request.raw_prompt) if request.raw_prompt else request.prompt
        stdin = adapter.stdin(outputs.whole_text(self._workspaces.state.blobs, stored))
        argv = resolve(adapter.argv(agent_command(agent, env, request.cwd)), env)
        return Plan(Launch(argv, request.cwd, env, agent.timeout_s, stdin), resumed, str(new_id))

    async def _run_agent(self, purpose: Purpose, plan: Callable[[], Plan]) -> Verdict:
        def adapter_for(run: RunnerStarted) -> Adapter:
            self._adapter = self._adapter_type(run.resumed, run.new_session_id)
            return self._adapter

        await self._runs.execute(purpose, plan, adapter_for)
        return await trio.to_thread.run_sync(self._verdict)

    def _verdict(self) -> Verdict:
        if self._adapter is None:
            return Verdict()
        verdict = self._adapter.verdict(self._runs.exit_code, self._runs.output.stderr())
        if self._adapter.missed_line:
            message = "Its answer may be in a line too long to parse. Read the task's stdout."
            return replace(verdict, error=TaskError("output_limit", message), result=None)
        return verdict


def _both_ends(message: str) -> str:
    """Shorten a message in the middle: a provider names the cause first, and a crash last."""
    half = ERROR_LENGTH // 2
    return message if len(message) <= ERROR_LENGTH else f"{message[:half]} … {message[-half:]}"
