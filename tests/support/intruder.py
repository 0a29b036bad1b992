"""A check that makes each attempt in the JSON file that it is given, and prints what succeeded."""

import json
import os
import socket
import sys
from pathlib import Path


def attempt(kind, target):
    match kind:
        case "read":
            assert "secret" in Path(target).read_text()
        case "read anything":
            assert Path(target).read_text()
        case "write":
            Path(target).parent.mkdir(parents=True, exist_ok=True)
            Path(target).write_text("written")
        case "rename":
            os.rename(target, f"{target}-moved")
            os.rename(f"{target}-moved", target)
        case "tcp":
            socket.create_connection(("127.0.0.1", target), 5).close()
        case "unix":
            with socket.socket(socket.AF_UNIX) as client:
                client.connect(target)
        case "signal":
            os.kill(target, 0)
        case "loopback":
            with socket.create_server(("127.0.0.1", 0)) as server:
                socket.create_connection(server.getsockname(), 5).close()


succeeded = []
for name, (kind, target) in json.loads(Path(sys.argv[1]).read_text()).items():
    try:
        attempt(kind, target)
    except (OSError, AssertionError):
        continue
    succeeded.append(name)
print("succeeded:", json.dumps(succeeded))
