"""Fail every write, sync and rename of one scenario in turn, cut the power, and start again."""

import json
import random
import sys
from collections import Counter
from hashlib import sha256

import msgspec
import pytest
import trio
from click.testing import CliRunner

import eventlog
from eventlog.lines import seal
from gateway.audit.replay import check_index, replay
from gateway.audit.verify import verify
from gateway.cli import cli
from gateway.errors import Fatal
from gateway.store.folder import StateFolder
from gateway.store.store import Store
from gateway.tools.dispatch import Caller
from tests.faults.disk import FaultyDisk
from tests.support.local import open_local
from tests.support.site import Site

pytestmark = pytest.mark.skipif(sys.platform == "darwin", reason="macOS syncs with fcntl, not os")

SEGMENT_BYTES = 4000


async def scenario(site, told):
    """Has a blob, a follow-up, a cancel and several segments. `told` gets each answer."""
    async with open_local(site, segment_bytes=SEGMENT_BYTES) as local:

        async def call(tool, **arguments):
            answer = await local.dispatcher.call(tool, arguments, Caller())
            told.append((answer.receipt, answer.structured))
            if answer.structured is None:
                await trio.sleep_forever()  # refused, since the gateway is stopping
            return answer.structured

        first = await call("create_task", project_id="shop", agent="puppet", prompt="long " * 300)
        await call("await_task", task_id=first["task_id"])
        second = await call("resume_thread", thread_id=first["thread_id"], prompt="hold on")
        await call("resume_thread", thread_id=first["thread_id"], prompt="behind")
        await call("cancel_task", task_id=second["task_id"])
        await call("close_thread", thread_id=first["thread_id"])


async def assert_sound(site, told, processes, repaired=False):
    folder = StateFolder(site.state)
    async with open_local(site) as local:
        for task in reversed((await local.call("list_tasks"))["tasks"]):  # in the order they run
            if task["prompt"].startswith("hold"):
                await local.call("cancel_task", task_id=task["task_id"])
            assert (await local.finish(task))["wait_timed_out"] is False
        listed = (await local.call("list_tasks"))["tasks"]
        live = [await local.call("get_task", task_id=task["task_id"]) for task in listed]
    by_id = {task["task_id"]: task for task in live}
    for _, answer in told:
        if answer and "task_id" in answer:
            now = by_id[answer["task_id"]]
            assert not answer["finished_at"] or (now["status"], now["result"]) == (
                answer["status"],
                answer["result"],
            )
    receipts = [] if repaired else [(int(r.split(":")[0]), r.split(":")[1]) for r, _ in told]
    report = verify(folder, receipts)
    assert (report.problems, report.absent_blobs) == ([], 0)
    # A repair voids the receipts, so also look for the results themselves.
    recorded = Counter(event["result_sha256"] for event in site.events("tool_called"))
    results = (msgspec.json.encode(answer) for _, answer in told if answer)
    assert Counter(sha256(result).hexdigest() for result in results) <= recorded
    assert set(processes.starts.values()) <= {1}
    assert json.loads(msgspec.json.encode(replay(folder, None).tasks)) == live
    assert check_index(folder).ok


@pytest.mark.parametrize(("cut", "garble"), [(False, False), (True, False), (True, True)])
async def test_a_fault_at_any_step_loses_nothing_that_was_acknowledged(
    tmp_path, monkeypatch, processes, cut, garble
):
    faults = set()
    for number in range(1, 1000):
        site, disk, told = Site(tmp_path / str(number)), FaultyDisk(number, cut), []
        with monkeypatch.context() as patch:
            patch.setattr(eventlog.disk, "os", disk)
            stopped = False
            try:
                await scenario(site, told)
            except* (Fatal, OSError):
                stopped = True
        if len(disk.operations) < number:
            break
        assert stopped, f"it went on after operation {number} had failed"
        faults.add(disk.operations[number - 1])
        folder, chance = StateFolder(site.state), random.Random(number)
        garbled = disk.cut_power([folder.events, folder.blobs.folder], chance, garble)
        if chance.random() < 0.5:
            folder.index.unlink(missing_ok=True)
        # Garbage before a line feed can't be told from an edit, so it takes a repair.
        if garbled:
            assert (
                CliRunner()
                .invoke(cli, ["repair", "--yes", "--state-dir", str(site.state)])
                .exit_code
                == 0
            )
        await assert_sound(site, told, processes, repaired=garbled)
    assert faults == {"write", "fsync", "rename"}
    assert len(eventlog.segments(site.state / "events")) > 1


async def test_a_log_cut_at_any_byte_of_its_last_events(site, tmp_path, processes):
    """With the index, which knows better, it refuses to start. Without, the tail is torn."""
    await scenario(site, [])
    folder = StateFolder(site.state)
    last = eventlog.segments(folder.events)[-1]
    async with open_local(site, segment_bytes=1 << 20) as local:
        await local.call("list_agents")
    entries = list(eventlog.read(folder.events))
    index, data = folder.index.read_bytes(), last.read_bytes()
    for size in range(entries[-2].offset, len(data)):
        last.write_bytes(data[:size])
        folder.index.write_bytes(index)
        with pytest.raises(eventlog.DamagedLog):
            Store(folder)
        with eventlog.Writer(folder.events) as log:
            kept = b"".join(path.read_bytes() for path in log.mend(tmp_path / str(size)))
        assert last.read_bytes() + kept == data[:size]
        assert (
            list(eventlog.read(folder.events)) == entries[: -2 if size < entries[-1].offset else -1]
        )
        if size % 97 == 0:
            last.write_bytes(data[:size])
            folder.index.unlink()
            await assert_sound(site, [], processes)


@pytest.mark.skipif(sys.platform == "win32", reason="Windows can't sync a folder")
def test_all_that_a_reopened_log_shows_survives_a_power_cut(tmp_path, monkeypatch):
    """Also what an earlier writer left unsynced, and the new folders and files on the way."""
    disk, folder = FaultyDisk(), tmp_path / "new" / "state"
    monkeypatch.setattr(eventlog.disk, "os", disk)
    with eventlog.Writer(folder / "events") as log:
        log.append(["first"])
    with eventlog.segments(folder / "events")[0].open("ab") as file:
        file.write(seal(2, "now", b'"unsynced"', log.head.hash).line + b"torn")
    with eventlog.Writer(folder / "events") as log:
        assert disk.unsynced(tmp_path) == []
        log.mend(folder / "aside")
    assert disk.unsynced(tmp_path) == []
    eventlog.write_new(folder / "aside" / sha256(b"blob").hexdigest(), b"blob")
    eventlog.BlobStore(folder / "aside").put(b"blob")
    assert disk.unsynced(tmp_path) == []
