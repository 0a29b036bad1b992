"""Mail to and from one gptmail agent. Handing a reply over, and sending, are events."""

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
from gateway.masking import MIN_SECRET_LENGTH, Masker
from gateway.store.outputs import keep_text
from gateway.workspace.files.paths import shown

T = TypeVar("T")

REPEAT_WINDOW = timedelta(minutes=1)

Letters = list[tuple[str, Message]]  # each with its id


class Chat(Struct, frozen=True):
    """One conversation."""

    mailbox: str
    session_id: str

    def logged(self, id_: str) -> str:
        """A reply is named after its subject, which may hold the id that the log must not."""
        is_long = len(self.session_id) >= MIN_SECRET_LENGTH
        return id_.replace(self.session_id, self.mailbox) if is_long else id_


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

    async def unread(self, chat: Chat, keep: int = 0) -> Unread:
        """The replies not yet handed over. The others aren't even opened."""
        handed = set(await self._handed_over(chat))

        def scan() -> Unread:
            outbox, found = Box(self.settings.messages_dir, chat.mailbox, "outbox"), Unread()
            for name in (name for name in outbox.names() if chat.logged(shown(name)) not in handed):
                message = outbox.read(name)
                if message is None:
                    found.skipped += 1
                elif self._is_ours(message, chat):
                    found.count += 1
                    found.first += [(shown(name), message)] if found.count <= keep else []
            return found

        return await self._in_thread(scan)

    async def hand_over(
        self, chat: Chat, limit: int, call_id: str, fit: Callable[[Letters], list[T]]
    ) -> tuple[list[T], Unread]:
        """Take the oldest replies, as many as `fit` keeps. Returns those, and what remains."""
        lock = self._reading.setdefault(chat.mailbox, trio.Lock())
        async with lock:
            unread = await self.unread(chat, limit)
            taken = await self._in_thread(lambda: fit(unread.first))
            if ids := tuple(chat.logged(id_) for id_, _ in unread.first[: len(taken)]):
                await self._journal.commit(
                    ev.RepliesHandedOver(self.agent, chat.mailbox, ids, call_id=call_id)
                )
        return taken, Unread([], unread.count - len(taken), unread.skipped)

    async def again(
        self, chat: Chat, limit: int, skip: int, fit: Callable[[Letters], list[T]]
    ) -> tuple[list[T], bool]:
        """Of the latest replies that were handed over and are still there, those that `fit` keeps
        after the first `skip`, and whether it left any."""
        ids = await self._handed_over(chat, limit)

        def read() -> tuple[list[T], bool]:
            outbox = Box(self.settings.messages_dir, chat.mailbox, "outbox")
            names = {chat.logged(shown(name)): name for name in outbox.names()}
            found = ((names[id_], outbox.read(names[id_])) for id_ in ids[::-1] if id_ in names)
            letters = [(shown(name), m) for name, m in found if m and self._is_ours(m, chat)][skip:]
            taken = fit(letters)
            return taken, len(taken) < len(letters)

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
            await self.deliver("Until then, nothing else is sent.")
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
                await self._write(
                    mailbox, lambda inbox: inbox.stage(call_id, content), "Send it again later."
                )
                sent = ev.MailSent(
                    self.agent, mailbox, name, safe_subject, text, fingerprint, call_id=call_id
                )
                await self._journal.commit(sent)
                await self._publish(mailbox, call_id, name, "Don't send it again.")
        return name, False

    async def deliver(self, advice: str = "") -> None:
        """Finish a send that was cut off. None starts before that, so only the latest can be."""
        if latest := await self._journal.read(lambda index: index.latest_sent(self.agent)):
            try:
                await self._publish(*latest, advice)
            except Refusal as refusal:
                if refusal.code != "denied":  # one linked mailbox must not stop the others
                    raise

    async def _publish(self, mailbox: str, call_id: str, name: str, advice: str) -> None:
        advice = f"{name} is recorded, and will go out at the next send or start. {advice}"
        await self._write(mailbox, lambda inbox: inbox.publish(call_id, name), advice)

    async def _write(self, mailbox: str, change: Callable[[Box], None], advice: str) -> None:
        try:
            await trio.to_thread.run_sync(
                lambda: change(Box(self.settings.messages_dir, mailbox, "inbox"))
            )
        except OSError as error:
            message = f"The agent's inbox can't be written: {error.strerror}. {advice}"
            raise Refusal("unavailable", message) from None

    async def _handed_over(self, chat: Chat, limit: int = -1) -> list[str]:
        return await self._journal.read(
            lambda index: index.handed_over(self.agent, chat.mailbox, limit)
        )

    async def _in_thread(self, work: Callable[[], T]) -> T:
        limiter = self._runtime.project_work
        return await trio.to_thread.run_sync(work, limiter=limiter, abandon_on_cancel=True)

    def _is_ours(self, message: Message, chat: Chat) -> bool:
        return not {self.settings.sender.casefold(), chat.mailbox}.isdisjoint(message.recipients)
