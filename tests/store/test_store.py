import sqlite3
from contextlib import closing, suppress

import pytest
import trio

import eventlog
from eventlog import DamagedLog
from gateway.domain import events as ev
from gateway.errors import Fatal
from gateway.store.folder import StateFolder
from gateway.store.index import Index
from gateway.store.journal import Journal, JournalFailed
from gateway.store.store import Store
from tests.support.events import queued, started


@pytest.fixture
def folder(site):
    folder = StateFolder(site.state)
    with Store(folder) as store:
        store.commit([queued("a"), started("a")])
    return folder


def status(folder):
    with Store(folder) as store:
        return store.read(lambda index: index.tasks.get("a")).status


def test_a_torn_tail_is_kept_aside_and_recorded(site, folder):
    with eventlog.segments(folder.events)[0].open("ab") as file:
        file.write(b'{"seq":4')
    assert status(folder) == "running"
    [name] = site.events("tail_mended")[0]["kept_in"]
    assert (site.state / name).read_bytes() == b'{"seq":4'


@pytest.mark.parametrize(
    "keep", [lambda data: data[:-5], lambda data: data[: data.rindex(b'{"seq"')], lambda data: b""]
)
def test_an_index_ahead_of_the_log_stops_the_start_and_changes_nothing(folder, keep):
    path = eventlog.segments(folder.events)[0]
    cut = keep(path.read_bytes())
    path.write_bytes(cut)
    with pytest.raises(DamagedLog, match="seq 3: this event was in the log"):
        Store(folder)
    assert path.read_bytes() == cut


def test_an_index_behind_the_log_catches_up(folder):
    with eventlog.Writer(folder.events) as log:
        log.append([{"type": "from_the_future"}, ev.TaskFinished("a", "succeeded")])
    assert status(folder) == "succeeded"


@pytest.mark.parametrize("start", [0, 100, 4096, 8192])
def test_a_corrupt_index_is_rebuilt(folder, start):
    data = folder.index.read_bytes()
    folder.index.write_bytes(data[:start] + b"\xa5" * (len(data) - start))
    assert status(folder) == "running"


@pytest.mark.parametrize("victim", ["schema", "position"])
def test_one_bad_byte_in_the_index_is_not_held_against_the_log(site, folder, victim):
    found = {"schema": b"TABLE steps", "position": site.lines()[-1]["hash"][:16].encode()}[victim]
    bad = b"\xff" if victim == "schema" else b"g"
    folder.index.write_bytes(folder.index.read_bytes().replace(found, bad + found[1:]))
    assert site.run("verify").returncode == 0
    assert site.run("replay", "--check").returncode == 1
    assert status(folder) == "running"


def test_a_rebuild_in_the_middle_of_an_append_leaves_no_gap(folder, monkeypatch):
    write_all, faults = eventlog.disk.write_all, [sqlite3.DatabaseError("malformed")]

    def fail_once(index):
        if faults:
            raise faults.pop()

    def interrupted(file, data):
        first, *rest = data.splitlines(keepends=True)
        write_all(file, first)
        store.read(fail_once)
        write_all(file, b"".join(rest))

    with Store(folder) as store:
        monkeypatch.setattr(eventlog.disk, "write_all", interrupted)
        last = store.commit([queued("b"), ev.TaskFinished("a", "succeeded")])[-1]
        assert last.task.status == "succeeded"
        assert store.read(lambda index: index.position().seq) == store.head.seq


def test_a_rebuild_that_fills_the_disk_leaves_no_gap(folder, monkeypatch):
    open_index = Index.open

    def open_small(path):
        index = open_index(path)
        index.rows("PRAGMA max_page_count = 40")
        return index

    def corrupt(index):
        raise sqlite3.DatabaseError("malformed")

    with Store(folder) as store, monkeypatch.context() as patch:
        store.commit([queued(f"task{n}", f"thread{n}") for n in range(500)])
        patch.setattr(Index, "open", open_small)
        with pytest.raises(sqlite3.OperationalError, match="full"):
            store.read(corrupt)
        with suppress(sqlite3.OperationalError):
            store.commit([queued("last", "last")])
    with Store(folder) as store:
        assert len(store.read(lambda index: index.tasks.newest())) == 502


def test_another_versions_index_is_rebuilt(folder):
    with closing(sqlite3.connect(folder.index)) as database:
        database.executescript("DELETE FROM tasks; PRAGMA user_version = 999")
    assert status(folder) == "running"


def test_a_newer_format_is_refused(site):
    with eventlog.Writer(site.state / "events") as log:
        log.append([ev.LogCreated(ev.FORMAT + 1)])
    with pytest.raises(Fatal, match="Upgrade"):
        Store(StateFolder(site.state))


async def test_waiting_events_share_one_sync(folder, monkeypatch):
    with Store(folder) as store:
        syncs, journal = [], Journal(store)
        monkeypatch.setattr(eventlog.disk, "sync", syncs.append)
        async with trio.open_nursery() as nursery:
            for _ in range(50):
                nursery.start_soon(journal.commit, ev.GatewayStopped())
            await trio.testing.wait_all_tasks_blocked()
            journal.close()
            await journal.run()
        assert (len(syncs), store.head.seq) == (1, 53)


async def test_a_failed_write_stops_the_journal_and_acknowledges_nothing(folder, monkeypatch):
    def fail(file):
        raise OSError("No space left on device")

    async def run():
        with pytest.raises(JournalFailed, match="No space left"):
            await journal.run()

    with Store(folder) as store:
        journal = Journal(store)
        monkeypatch.setattr(eventlog.disk, "sync", fail)
        async with trio.open_nursery() as nursery:
            nursery.start_soon(run)
            for _ in range(2):
                with pytest.raises(JournalFailed):
                    await journal.commit(ev.GatewayStopped())
