"""A process tree on Windows: a Job Object, which also ends the tree if the gateway is killed."""

import subprocess
import sys
import time
from contextlib import suppress
from typing import Any

import psutil

assert sys.platform == "win32"

import pywintypes  # noqa: E402
import win32api  # noqa: E402
import win32con  # noqa: E402
import win32job  # noqa: E402

# Suspended, so that it can't start a child before it is in the job.
SPAWN_OPTIONS: dict[str, Any] = {
    "creationflags": win32con.CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW
}


class Tree:
    """Make it just before the root starts. Every method blocks."""

    def __init__(self, task_id: str) -> None:
        create: Any = win32job.CreateJobObject  # its stub has the wrong return type
        self._job = create(None, "")
        kind = win32job.JobObjectExtendedLimitInformation
        limits = win32job.QueryInformationJobObject(self._job, kind)
        limits["BasicLimitInformation"]["LimitFlags"] |= win32job.JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE
        win32job.SetInformationJobObject(self._job, kind, limits)

    @classmethod
    def left_behind(cls, task_id: str, root: psutil.Process | None) -> "Tree":
        """The old job ended with its gateway. Only a root that never joined it can be left."""
        if root:
            with suppress(psutil.Error):
                root.kill()
        return cls(task_id)

    def adopt(self, pid: int) -> None:
        process = psutil.Process(pid)
        try:
            access = win32con.PROCESS_SET_QUOTA | win32con.PROCESS_TERMINATE
            win32job.AssignProcessToJobObject(self._job, win32api.OpenProcess(access, False, pid))
        except pywintypes.error as error:
            process.kill()
            raise OSError(f"can't put the process in a job: {error.strerror}") from None
        process.resume()

    def survey(self) -> list[int]:
        """The living members."""
        kind = win32job.JobObjectBasicProcessIdList
        return list(win32job.QueryInformationJobObject(self._job, kind))

    def end(self, grace_s: float) -> None:
        """A process without a console can't be asked to stop, so there is no grace to give."""
        win32job.TerminateJobObject(self._job, 1)
        deadline = time.monotonic() + 10
        while self.survey() and time.monotonic() < deadline:
            time.sleep(0.02)
        self._job.Close()
