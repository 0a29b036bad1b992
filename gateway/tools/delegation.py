"""Tools that start, wait for and stop work."""

from hashlib import sha256
from typing import Annotated

import msgspec
import trio
from msgspec import Meta

from gateway.domain.commands import CloseThread, QueueTask
from gateway.domain.states import Task
from gateway.domain.values import Text
from gateway.errors import Refusal
from gateway.store.outputs import keep_text
from gateway.store.views import TaskView, ThreadView, task_view, thread_view
from gateway.tools.context import Call, new_id
from gateway.tools.definition import Arguments, ProjectId, TaskId, ThreadId, fields_of, tool

MAX_PROMPT_LENGTH = 1_000_000
MAX_WAIT_MS = 60_000

Prompt = Annotated[
    str,
    Meta(description="The whole instruction. The agent sees nothing of this chat, so be complete."),
]
IdempotencyKey = Annotated[
    Annotated[str, Meta(max_length=200)] | None,
    Meta(description="Any unique text. A retry with the same key returns the first task."),
]


class Submitted(TaskView):
    deduplicated: bool


class CreateTask(Arguments):
    project_id: ProjectId
    agent: Annotated[str, Meta(max_length=200, description="One of the project's `agents`.")]
    prompt: Prompt
    idempotency_key: IdempotencyKey = None


@tool("Start an agent task", read_only=False, destructive=True, idempotent=False, open_world=True)
async def create_task(call: Call, args: CreateTask) -> Submitted:
    """Hands work to a local coding agent, in a new thread. Returns at once; then call await_task
    until the status is neither queued nor running. To follow up, use resume_thread, which keeps
    the agent's memory. A call equal to an unfinished task returns that task, with
    `deduplicated: true`."""
    settings = call.config.settings
    agent = settings.agent(args.project_id, args.agent)
    path, thread_id = str(settings.project(args.project_id).path), new_id("thread")
    prompt, raw_prompt = await _keep_prompt(call, args.prompt)
    request = QueueTask(
        task_id=new_id("task"),
        kind="agent",
        project_id=args.project_id,
        project_path=path,
        cwd=str(call.journal.folder.copies / thread_id) if agent.isolation == "copy" else path,
        thread_id=thread_id,
        agent=args.agent,
        adapter=agent.adapter,
        isolation=agent.isolation,
        prompt=prompt,
        raw_prompt=raw_prompt,
        fingerprint=digest(call, "create", args.project_id, args.agent, prompt, raw_prompt),
    )
    return await _submit(call, request, args.idempotency_key)


class ResumeThread(Arguments):
    thread_id: ThreadId
    prompt: Prompt
    idempotency_key: IdempotencyKey = None


@tool("Continue a thread", read_only=False, destructive=True, idempotent=False, open_world=True)
async def resume_thread(call: Call, args: ResumeThread) -> Submitted:
    """Sends a follow-up to the agent of an open thread, which remembers its earlier tasks. Also
    works after a task failed. Returns at once with a new task, which waits its turn behind the
    thread's others; then call await_task."""
    thread = await call.supervisor.thread(args.thread_id)
    prompt, raw_prompt = await _keep_prompt(call, args.prompt)
    request = QueueTask(
        task_id=new_id("task"),
        kind="agent",
        project_id=thread.project_id,
        project_path=thread.project_path,
        cwd=thread.cwd,
        thread_id=thread.thread_id,
        agent=thread.agent,
        adapter=thread.adapter,
        isolation=thread.isolation,
        prompt=prompt,
        raw_prompt=raw_prompt,
        fingerprint=digest(call, "resume", thread.thread_id, prompt, raw_prompt),
    )
    return await _submit(call, request, args.idempotency_key)


class AwaitTask(Arguments):
    task_id: TaskId
    timeout_ms: Annotated[int, Meta(ge=0, description="How long to wait; at most 60000.")] = 30_000


class Awaited(TaskView):
    wait_timed_out: bool


@tool("Wait for a task", read_only=True, needs_config=False)
async def await_task(call: Call, args: AwaitTask) -> Awaited:
    """Waits until a task finishes, and returns it with its result. `wait_timed_out: true` only
    means that it is still going: call this again. Agents often take several minutes."""
    task = await wait_for(call, args.task_id, min(args.timeout_ms, MAX_WAIT_MS) / 1000)
    return Awaited(**fields_of(await full_view(call, task)), wait_timed_out=task.outcome is None)


class OneTask(Arguments):
    task_id: TaskId


@tool("Cancel a task", read_only=False, destructive=True)
async def cancel_task(call: Call, args: OneTask) -> TaskView:
    """Stops a queued or running task, and returns once its processes are gone. What it already
    changed stays changed, and its thread stays open. A finished task comes back as it is."""
    return await full_view(call, await call.supervisor.cancel(args.task_id, call.call_id))


class Close(Arguments):
    thread_id: ThreadId
    discard: Annotated[bool, Meta(description="Throw away changes that were not applied.")] = False


@tool("Close a thread", read_only=False, destructive=True)
async def close_thread(call: Call, args: Close) -> ThreadView:
    """Ends a thread for good, cancelling its unfinished tasks and removing its copy, if it has one.
    Changes that were not applied make this a conflict, unless `discard`. Its history stays."""
    call.project_id = (await call.supervisor.thread(args.thread_id)).project_id
    command = CloseThread(args.discard, call.call_id)
    return thread_view(await call.supervisor.close(args.thread_id, command))


TOOLS = [create_task, resume_thread, await_task, cancel_task, close_thread]


def digest(call: Call, *parts: object) -> str:
    """Return a hash that is equal for equal parts within one conversation."""
    return sha256(msgspec.json.encode([call.conversation, *parts])).hexdigest()[:32]


async def submit(call: Call, request: QueueTask) -> tuple[Task, bool]:
    request = msgspec.structs.replace(request, call_id=call.call_id, conversation=call.conversation)
    task, repeated = await call.supervisor.submit(request)
    call.concerns(task)
    return task, repeated


async def wait_for(call: Call, task_id: str, seconds: float) -> Task:
    async def report(task: Task) -> None:
        await call.report_progress(task.last_step.text if task.last_step else task.status)

    seconds = min(seconds, call.deadline - trio.current_time())
    waiting = call.capacity.waiting_calls
    if waiting.available_tokens < 1:
        message = (
            f"{waiting.total_tokens} calls are waiting already. Check {task_id} with get_task."
        )
        raise Refusal("limit", message)
    waiting.acquire_nowait()
    try:
        return await call.supervisor.wait(task_id, seconds, report)
    finally:
        waiting.release()


async def full_view(call: Call, task: Task) -> TaskView:
    call.concerns(task)
    blobs = call.journal.folder.blobs
    if task.outcome and task.outcome.result and task.outcome.result.blob:
        return await trio.to_thread.run_sync(task_view, task, blobs)
    return task_view(task, blobs)


async def _submit(call: Call, request: QueueTask, key: str | None) -> Submitted:
    if key:
        request = msgspec.structs.replace(request, repeat_key=digest(call, "key", key))
    task, repeated = await submit(call, request)
    return Submitted(**fields_of(await full_view(call, task)), deduplicated=repeated)


async def _keep_prompt(call: Call, prompt: str) -> tuple[Text, str | None]:
    """Return the masked prompt for the log and, if that differs, the blob of the exact one."""
    if not prompt.strip():
        raise Refusal("invalid_argument", "The prompt is empty. Say what the agent should do.")
    if len(prompt) > MAX_PROMPT_LENGTH:
        raise Refusal(
            "limit",
            f"The prompt has {len(prompt):,} characters; the limit is {MAX_PROMPT_LENGTH:,}. "
            "Name files for the agent to read instead of pasting them.",
        )
    blobs = call.journal.folder.blobs

    def keep() -> tuple[Text, str | None]:
        masked = call.masker.mask(prompt)
        return keep_text(blobs, masked), None if masked == prompt else blobs.put(prompt.encode())

    return await call.journal.keep(keep)
