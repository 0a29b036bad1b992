"""A script that keeps an empty folder in place while a command runs: FOLDER COMMAND...

Bubblewrap can only stop a program from making `.git` by mounting over one. Left behind, an empty
`.git` would make other tools take the folder for a repository's root. Checks that run at the same
time share the folder through a lock, since removing it would undo the others' mounts.
"""

import os
import sys

if sys.platform == "linux":
    import fcntl
    import signal

    def hold(folder: str) -> int:
        """Make the folder if it is missing, and return a descriptor with a shared lock on it."""
        while True:
            try:  # noqa: SIM105  (contextlib is slow to import)
                os.mkdir(folder)
            except FileExistsError:
                pass
            try:
                descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
            except FileNotFoundError:
                continue
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if os.fstat(descriptor).st_nlink:
                return descriptor
            os.close(descriptor)  # its last holder has just removed it

    def release(folder: str, descriptor: int) -> None:
        """Remove the folder, unless another check holds it or it is no longer empty."""
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.rmdir(folder)
        except OSError:
            return

    def main(folder: str, *argv: str) -> int:
        signal.signal(signal.SIGTERM, lambda *_: None)  # the runner signals the command too
        descriptor = hold(folder)
        try:
            ignored_by_python = (signal.SIGPIPE, signal.SIGXFSZ)
            child = os.posix_spawn(argv[0], argv, os.environ, setsigdef=ignored_by_python)
            code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        finally:
            release(folder, descriptor)
        return code if code >= 0 else 128 - code

    if __name__ == "__main__":
        sys.exit(main(*sys.argv[1:]))
