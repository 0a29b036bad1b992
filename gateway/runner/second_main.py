"""The entry point of a `SecondProcess`: `python -I -S second_main.py PARENT_ID`.

It makes each call that comes pickled on stdin. Then it writes their results, or the first OSError.
"""

import os
import pickle
import sys


def _stop_if_orphaned() -> None:
    if os.getppid() != int(sys.argv[1]):
        os._exit(1)


def _make_calls() -> list[object] | OSError:
    results = []
    try:
        while call := pickle.load(sys.stdin.buffer):
            _stop_if_orphaned()
            function, arguments = call
            results.append(function(*arguments, _stop_if_orphaned))
    except OSError as error:
        return error
    return results


if __name__ == "__main__":
    sys.path.append(os.path.dirname(os.path.dirname(os.path.dirname(__file__))))
    sys.stdout.buffer.write(pickle.dumps(_make_calls()))
    sys.stdout.flush()
    os._exit(0)  # freeing the results one by one would only keep the gateway waiting
