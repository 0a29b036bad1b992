"""Writing a git index for files whose ids are known, so that git need not read them.

No git command takes a file's id and its status together. If git doesn't accept a status, it
reads that file, so a mistake here costs only time.
"""

import os
import stat
import struct
import sys
from collections.abc import Iterable
from hashlib import sha1

_STAMP = struct.Struct(">10I")
_ENTRY = struct.Struct(">40s20sH")
_LOW = 0xFFFFFFFF
_SECOND = 10**9


def index_of(files: Iterable[tuple[str, str, bytes]]) -> bytes:
    """Return an index, in version 2, of regular files, each given as its path, id and stamp."""
    named = sorted((p.encode(errors="surrogateescape"), id_, stamp) for p, id_, stamp in files)
    parts = [b"DIRC", struct.pack(">II", 2, len(named))]
    for name, id_, stamp in named:
        entry = _ENTRY.pack(stamp, bytes.fromhex(id_), min(len(name), 0xFFF))
        parts += entry, name, bytes(8 - (_ENTRY.size + len(name)) % 8)
    data = b"".join(parts)
    return data + sha1(data, usedforsecurity=False).digest()


def stamp_of(status: os.stat_result) -> bytes:
    """Return a file's status as an index holds it."""
    changed, modified = status.st_ctime_ns, status.st_mtime_ns
    if sys.platform == "win32":
        device, inode, mode = 0, 0, 0o100644
    else:
        device, inode = status.st_dev & _LOW, status.st_ino & _LOW
        mode = 0o100755 if status.st_mode & stat.S_IXUSR else 0o100644
    return _STAMP.pack(
        changed // _SECOND & _LOW,
        changed % _SECOND,
        modified // _SECOND & _LOW,
        modified % _SECOND,
        device,
        inode,
        mode,
        status.st_uid,
        status.st_gid,
        status.st_size & _LOW,
    )
