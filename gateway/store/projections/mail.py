"""Which replies have been handed over, and which messages have been sent."""

from gateway.domain.events import MailSent, RepliesHandedOver
from gateway.store.projections.base import Projection, Update


class Mail(Projection):
    SCHEMA = """
        CREATE TABLE replies (
            seq INT, number INT, agent TEXT, conversation TEXT, id TEXT,
            PRIMARY KEY (agent, conversation, seq, number)
        ) WITHOUT ROWID;
        CREATE TABLE sent (
            seq INTEGER PRIMARY KEY, agent TEXT, conversation TEXT, fingerprint TEXT, at TEXT,
            call_id TEXT, id TEXT
        );
        CREATE INDEX sent_by_content ON sent (fingerprint);
    """

    def update(self, update: Update) -> None:
        entry, event = update.entry, update.event
        if isinstance(event, RepliesHandedOver):
            rows = [
                (entry.seq, number, event.agent, event.conversation, id_)
                for number, id_ in enumerate(event.ids)
            ]
            self._db.executemany("INSERT INTO replies VALUES (?, ?, ?, ?, ?)", rows)
        elif isinstance(event, MailSent):
            row = (entry.seq, event.agent, event.conversation, event.fingerprint, entry.at)
            self._db.execute(
                "INSERT INTO sent VALUES (?, ?, ?, ?, ?, ?, ?)", (*row, event.call_id, event.id)
            )

    def handed_over(self, agent: str, conversation: str, limit: int = -1) -> list[str]:
        """Return the ids of the replies that were handed over, newest first."""
        query = (
            "SELECT id FROM replies WHERE agent = ? AND conversation = ? "
            "ORDER BY seq DESC, number DESC LIMIT ?"
        )
        return [id_ for (id_,) in self._db.execute(query, (agent, conversation, limit))]

    def sent_since(self, agent: str, conversation: str, fingerprint: str, at: str) -> str | None:
        """Return the id of an equal message that was sent since then."""
        query = (
            "SELECT id FROM sent WHERE (agent, conversation, fingerprint) = (?, ?, ?) AND at >= ?"
        )
        row = self._db.execute(query, (agent, conversation, fingerprint, at)).fetchone()
        return row[0] if row else None

    def latest_sent(self, agent: str) -> tuple[str, str, str] | None:
        """Return the conversation, the call and the id of the last message to an agent."""
        query = (
            "SELECT conversation, call_id, id FROM sent WHERE agent = ? ORDER BY seq DESC LIMIT 1"
        )
        row: tuple[str, str, str] | None = self._db.execute(query, (agent,)).fetchone()
        return row
