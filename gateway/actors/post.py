"""Mail to and from one gptmail agent. Handing a reply over, and sending, are events."""

import logging
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from hashlib import sha256
from typing import TypeVar
from weakref import WeakValueDictionary

import msgspec
import trio
from msgspec import Struct

from eventlog import timestamp
from gateway.actors.runtime import Runtime
from gateway.domain import events as ev
from gateway.errors import Refusal
from gateway.mail import message as messages
from gateway.mail.folders import Box
from gateway.mail.message import Message
from gateway.masking import Masker
from gateway.store.outputs import keep_text
from gateway.workspace.paths import shown, unshown

logger = logging.getLogger(__name__)

T = TypeVar("T")

REPEAT_WINDOW = timedelta(minutes=1)

Letters = list[tuple[str, Message]]  # each with its id


class Unread(Struct):
    first: Letters = []
    count: int = 0
    skipped: int = 0


class Post:
    def __init__(self, runtime: Runtime, agent: str) -> None:
        self.agent = agent
        self.settings = runtime.settings.mailboxes[agent]
        self._runtime = runtime
        self._journal = runtime.journal
        self._sending = trio.Lock()
        # Weak, so that a conversation takes memory only while it has a call in flight.
        self._reading: WeakValueDictionary[str, trio.Lock] = WeakValueDictionary()

    async def pending(self, mailbox: str) -> tuple[int, int]:
        """How many messages await the agent's answer, and how many files were skipped."""

        def count() -> tuple[int, int]:
            inbox = Box(self.settings.messages_dir, mailbox, "inbox")
            pending = skipped = 0
            for message in map(inbox.read, inbox.names()):
                if message is None:
                    skipped += 1
                elif message.sender == self.settings.sender.casefold():
                    pending += message.awaits_reply
            return pending, skipped

        return await self._in_thread(count)

    async def unread(self, mailbox: str, keep: int = 0) -> Unread:
        """The replies not yet handed over. The others aren't even opened."""
        handed = set(await self._journal.read(lambda index: index.handed_over(self.agent, mailbox)))

        def scan() -> Unread:
            outbox, found = Box(self.settings.messages_dir, mailbox, "outbox"), Unread()
            for name in (name for name in outbox.names() if shown(name) not in handed):
                message = outbox.read(name)
                if message is None:
                    found.skipped += 1
                elif self._is_ours(message, mailbox):
                    found.count += 1
                    found.first += [(shown(name), message)] if found.count <= keep else []
            return found

        return await self._in_thread(scan)

    async def hand_over(
        self, mailbox: str, limit: int, call_id: str, fit: Callable[[Letters], list[T]]
    ) -> tuple[list[T], Unread]:
        """Take the oldest replies, as many as `fit` keeps. Returns those, and what remains."""
        lock = self._reading.setdefault(mailbox, trio.Lock())
        async with lock:
            unread = await self.unread(mailbox, limit)
            taken = await self._in_thread(lambda: fit(unread.first))
            if ids := tuple(id_ for id_, _ in unread.first[: len(taken)]):
                await self._journal.commit(
                    ev.RepliesHandedOver(self.agent, mailbox, ids, call_id=call_id)
                )
        return taken, Unread([], unread.count - len(taken), unread.skipped)

    async def again(self, mailbox: str, limit: int, fit: Callable[[Letters], list[T]]) -> list[T]:
        """The latest replies that were handed over, and that are still there."""
        ids = await self._journal.read(lambda index: index.handed_over(self.agent, mailbox, limit))

        def read() -> list[T]:
            outbox = Box(self.settings.messages_dir, mailbox, "outbox")
            found = ((id_, outbox.read(id_) or outbox.read(unshown(id_))) for id_ in ids)
            return fit([(id_, m) for id_, m in found if m and self._is_ours(m, mailbox)])[::-1]

        return await self._in_thread(read)

    async def send(
        self, mailbox: str, subject: str, body: str, call_id: str, masker: Masker
    ) -> tuple[str, bool]:
        """The message's id, and whether it had been sent already.

        The file is staged, the event is committed, and the file is renamed. A crash before the
        event sends nothing, and one after it is made good by `deliver`.
        """
        fingerprint = sha256(msgspec.json.encode([subject, body])).hexdigest()[:32]
        async with self._sending:
            await self.deliver()
            now = datetime.now(UTC)
            recent = (self.agent, mailbox, fingerprint, timestamp(now - REPEAT_WINDOW))
            if first := await self._journal.read(lambda index: index.sent_since(*recent)):
                return first, True
            sender, safe_subject = self.settings.sender, masker.mask(subject)
            content = messages.compose(
                sender=sender, to=self.agent, mailbox=mailbox, subject=subject, body=body, now=now
            )
            name = messages.file_name(sender, safe_subject, now)
            text = await self._journal.keep(
                lambda: keep_text(self._journal.folder.blobs, masker.mask(body))
            )
            with trio.CancelScope(shield=True):
                await self._write(mailbox, lambda inbox: inbox.stage(call_id, content))
                sent = ev.MailSent(
                    self.agent, mailbox, name, safe_subject, text, fingerprint, call_id=call_id
                )
                await self._journal.commit(sent)
                await self._write(mailbox, lambda inbox: inbox.publish(call_id, name))
        return name, False

    async def deliver(self) -> None:
        """Finish a send that was cut off. They go one at a time, so only the latest can be."""
        if latest := await self._journal.read(lambda index: index.latest_sent(self.agent)):
            mailbox, call_id, name = latest
            try:
                await self._write(mailbox, lambda inbox: inbox.publish(call_id, name))
            except Refusal as refusal:
                logger.warning("The message %s may not have arrived: %s", name, refusal.message)

    async def _write(self, mailbox: str, change: Callable[[Box], None]) -> None:
        try:
            await trio.to_thread.run_sync(
                lambda: change(Box(self.settings.messages_dir, mailbox, "inbox"))
            )
        except OSError as error:
            message = f"The agent's inbox can't be written: {error.strerror}. Send it again later."
            raise Refusal("unavailable", message) from None

    async def _in_thread(self, work: Callable[[], T]) -> T:
        limiter = self._runtime.project_work
        return await trio.to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=True)

    def _is_ours(self, message: Message, mailbox: str) -> bool:
        return not {self.settings.sender.casefold(), mailbox}.isdisjoint(message.recipients)
