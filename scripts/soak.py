"""Kill the gateway again and again under mixed load, then check that nothing went wrong.

    python scripts/run.py soak [--kills 200] [--clients 32] [--seed 0]

It works in a temporary folder, stays on loopback, and stops by itself. POSIX only.
"""

import argparse
import json
import random
import sys
import tempfile
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from subprocess import CalledProcessError

import psutil

import eventlog
from measure import rig
from measure.load import AGENT, Ledger, Visitor
from measure.projects import commit

SETTLE_S = 120


def start(folder: Path) -> rig.Server:
    agent = {"adapter": "text", "command": [*AGENT, str(folder / "runs")]}
    return rig.gateway(
        folder,
        {"shop": folder / "shop"},
        agents={"direct": agent, "writer": agent | {"isolation": "copy"}},
        mailboxes={"bob": {"messages_dir": "messages", "send": True}},
        limits={"queued_tasks": 16},
    )


def soak(folder: Path, kills: int, clients: int, chance: random.Random) -> Iterator[str]:
    """Yields what went wrong."""
    for name in ("shop", "messages"):
        (folder / name).mkdir()
    (folder / "shop" / "a.py").write_text("print('hello')\n")
    commit(folder / "shop")
    ledger = Ledger()
    visitors = [Visitor(ledger, folder, random.Random(chance.random())) for _ in range(clients)]
    extra = 0
    for number in range(1, kills + 1):
        began = time.monotonic()
        with start(folder) as server:
            start_s = time.monotonic() - began
            threads = [threading.Thread(target=v.visit, args=[server.port]) for v in visitors]
            for thread in threads:
                thread.start()
            time.sleep(chance.uniform(0, 2))
            if server.process.poll() is not None:
                yield f"the gateway stopped by itself, before kill {number}"
            server.process.kill()
            for thread in threads:
                thread.join()
        if chance.random() < 0.25:  # one more, near the end of the start, where it recovers
            with rig.spawn(rig.SERVE, folder) as starting:
                time.sleep(chance.uniform(0.7, 1) * start_s)
                starting.kill()
            extra += 1
        if number % 20 == 0:
            print(f"{number} kills, {len(ledger.receipts):,} answers", file=sys.stderr)
    with start(folder) as server:
        yield from check_tasks(server.client, ledger)
    print(f"{kills} kills under load, and {extra} more while it was starting")
    yield from check_aftermath(folder, ledger)
    yield from check_log(folder, ledger)


def check_tasks(client: rig.Client, ledger: Ledger) -> Iterator[str]:
    deadline = time.monotonic() + SETTLE_S
    while any(client.call("list_tasks", status=s)["tasks"] for s in ("queued", "running")):
        if time.monotonic() > deadline:
            yield "a task is stuck"
            break
        time.sleep(0.2)
    for task_id, told in ledger.tasks.items():
        now = client.call("get_task", task_id=task_id)
        if told["finished_at"] and (now["status"], now["result"]) != (
            told["status"],
            told["result"],
        ):
            yield f"{task_id} was {told['status']}, and is now {now['status']}"


def check_aftermath(folder: Path, ledger: Ledger) -> Iterator[str]:
    yield from ledger.surprises
    runs = Counter((folder / "runs").read_text().split())
    yield from (f"{task_id} ran {count} times" for task_id, count in runs.items() if count > 1)
    yield from (f"the reply {id_} came {n} times" for id_, n in ledger.replies.items() if n > 1)
    sent = Counter(path.read_text().split()[-1] for path in folder.glob("messages/**/inbox/*.md"))
    yield from (
        f"the message {text} arrived {sent[text]} times" for text in ledger.sent if sent[text] != 1
    )
    applied = Counter(path.name.partition(".")[0] for path in (folder / "shop").glob("task_*"))
    yield from (f"{name} was applied in part" for name, count in applied.items() if count != 3)
    yield from (
        f"the applied {p} is gone" for p in ledger.applied if not (folder / "shop" / p).exists()
    )
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if str(folder) in " ".join(process.cmdline()):
                yield f"the process {process.pid} was left behind"
    if "Traceback" in (console := (folder / "console.txt").read_text(errors="replace")):
        yield console[console.index("Traceback") :][:3000]
    done = {
        "answers": ledger.receipts,
        "runs": runs,
        "applies": applied,
        "mails sent": sent,
        "replies": ledger.replies,
    }
    print(", ".join(f"{len(each):,} {name}" for name, each in done.items()))
    yield from (f"there were no {name} to check" for name, each in done.items() if not each)


def check_log(folder: Path, ledger: Ledger) -> Iterator[str]:
    outcomes: Counter[str] = Counter()
    keys: Counter[str] = Counter()
    missing = set(ledger.receipts)
    for entry in eventlog.read(folder / "state" / "events"):
        missing.discard(entry.receipt)
        event = json.loads(bytes(entry.event))
        outcomes[event.get("error", {}).get("code") or event.get("status") or event["type"]] += 1
        keys.update([event["repeat_key"]] if event.get("repeat_key") else [])
    yield from (f"one request made {count} tasks" for count in keys.values() if count > 1)
    yield from (f"the acknowledged event {receipt} is lost" for receipt in missing)
    yield from ["tasks failed inside the gateway"] * bool(outcomes["internal"])
    for words in (["verify"], ["replay", "--check"]):
        try:
            print(rig.run(rig.command(folder, *words), folder).decode().splitlines()[0])
        except CalledProcessError as failure:
            yield (failure.stdout + failure.stderr).decode()
    print(f"events: {dict(outcomes.most_common())}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in (("kills", 200), ("clients", 32), ("seed", 0)):
        parser.add_argument(f"--{name}", type=int, default=default)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        chance = random.Random(options.seed)
        problems = list(soak(Path(folder).resolve(), options.kills, options.clients, chance))
    print(
        *problems[:50],
        f"{'FAILED' if problems else 'PASSED'} after {options.kills} kills",
        sep="\n",
    )
    return int(bool(problems))


if __name__ == "__main__":
    sys.exit(main())
