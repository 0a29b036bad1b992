"""The audit page in a process of its own."""

import re
import signal
import subprocess
import sys

import httpx2

from tests.support.site import WINDOWS


class Ui:
    def __init__(self, site):
        self.scratch = site.root / "scratch"
        self.scratch.mkdir(exist_ok=True)
        self.process = subprocess.Popen(
            [sys.executable, "-m", "gateway", "ui"],
            env=site.env | {"TMPDIR": str(self.scratch)},
            cwd=site.root,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            text=True,
            creationflags=subprocess.CREATE_NEW_PROCESS_GROUP if WINDOWS else 0,
        )
        self.url = self.process.stdout.readline().strip()
        self.http = httpx2.Client(base_url=self.url, timeout=60, trust_env=False)

    def html(self, view=""):
        return self.http.get(view).raise_for_status().text

    def seqs(self, query):
        return [int(seq) for seq in re.findall(r'id="event-(\d+)"', self.html(f"events?{query}"))]

    def stop(self, how=signal.SIGTERM):
        self.http.close()
        if self.process.poll() is None:
            self.process.send_signal(signal.CTRL_BREAK_EVENT if WINDOWS else how)
        self.process.stdout.close()
        return self.process.wait(30)
