"""The effects on a thread's copy: applying it, inspecting it before a close, and removing it."""

import logging
from functools import partial

import trio

from gateway.actors.config import LiveConfig
from gateway.actors.link import Ask
from gateway.domain import commands as cmd
from gateway.domain.admission import READ_ONLY
from gateway.domain.states import Thread
from gateway.errors import Refusal, is_disk_full, listed
from gateway.store.journal import Journal
from gateway.text import encodable
from gateway.workspace.changes.copy_making import CopyMaker
from gateway.workspace.changes.thread_apply import ThreadApply
from gateway.workspace.changes.thread_copy import ThreadCopy
from gateway.workspace.workspaces import Workspaces

logger = logging.getLogger(__name__)


class CopyWork:
    """Each effect reports an end whatever goes wrong, so that no thread is left waiting."""

    def __init__(self, journal: Journal, config: LiveConfig, workspaces: Workspaces) -> None:
        self._journal = journal
        self._config = config
        self._workspaces = workspaces
        self._applying = trio.Semaphore(1)  # one apply at a time, since projects can overlap

    async def pause(self) -> None:
        """Wait for the apply that is under way, and let no other begin."""
        await self._applying.acquire()

    async def apply(self, thread: Thread, ask: Ask) -> None:
        """Apply all or nothing. Once the project is being written, this can't be cancelled."""
        async with self._applying:
            work = ThreadApply(self._copy(thread))
            if thread.applying:
                finish = await self._journal.keep(partial(work.settle, thread.apply_receipt or ""))
                if finish.problem:
                    logger.warning(
                        "An apply to %s was undone: %s", thread.project_path, finish.problem
                    )
                report: cmd.Command = finish
            else:
                report = await self._stage(work, thread)
            with trio.CancelScope(shield=True):
                if isinstance(report, cmd.StartApply):
                    started = (await ask(report)).state.thread
                    receipt = (started.apply_receipt if started else None) or ""
                    report = await self._journal.keep(partial(work.write, receipt))
                await ask(report)
                await self._journal.keep(work.discard_staged)

    async def inspect(self, thread: Thread, ask: Ask, *, is_idle: bool) -> None:
        objection = None
        if thread.baseline and thread.close_request and not thread.close_request.discard:
            try:
                changed = await trio.to_thread.run_sync(self._copy(thread).unapplied)
            except Exception as error:
                cause = _explain(error).message
                objection = f"Its copy can't be checked for changes: {cause} Pass discard=true."
            else:
                objection = _objection_to_losing(changed)
        await ask(cmd.ContinueClose(is_idle, objection and self._masked(objection)))

    async def remove(self, thread: Thread) -> None:
        try:
            await trio.to_thread.run_sync(CopyMaker(self._copy(thread)).remove)
        except OSError as error:
            logger.warning("The copy of %s stays until the next start: %s", thread.thread_id, error)

    async def _stage(self, work: ThreadApply, thread: Thread) -> cmd.StartApply | cmd.RefuseApply:
        assert thread.apply_request, "only a thread with a request is applying"
        if self._config.current.read_only:
            return cmd.RefuseApply("denied", READ_ONLY)
        stage = partial(work.stage, thread.apply_request, trio.from_thread.check_cancelled)
        try:
            return await trio.to_thread.run_sync(stage)
        except Exception as error:
            refusal = _explain(error)
            return cmd.RefuseApply(refusal.code, self._masked(refusal.message))

    def _copy(self, thread: Thread) -> ThreadCopy:
        return ThreadCopy(self._workspaces, self._config.current.settings, thread)

    def _masked(self, message: str) -> str:
        return self._config.current.masker.mask(encodable(message))


def _objection_to_losing(changed: list[str]) -> str | None:
    if not changed:
        return None
    return (
        f"This thread has changes that are not applied: {listed(changed[:20])}. Review them "
        "with git_diff and use apply_thread, or pass discard=true to throw them away."
    )


def _explain(error: Exception) -> Refusal:
    if isinstance(error, Refusal):
        return error
    if is_disk_full(error):
        return Refusal("unavailable", "The disk is full. Only the user can mend that.")
    logger.error("Work on a thread's copy failed", exc_info=error)
    return Refusal("internal", "The gateway failed. See its console.")
