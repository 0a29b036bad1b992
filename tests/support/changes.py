"""For tests of agents that write."""

from tests.support.repo import contents

LINES = "".join(f"line {n}\n" for n in range(1, 21))


def edit(name, old, new):
    replaced = f"p.read_bytes().replace({old.encode()}, {new.encode()})"
    return f"python p = Path({name!r}); p.write_bytes({replaced})"


def texts(folder):
    return {name: data for name, (data, *_) in contents(folder).items() if ".git/" not in name}


async def diff_of(local, task):
    return await local.look("git_diff", thread_id=task["thread_id"])


async def apply(local, task, revision=None, **options):
    revision = revision or (await diff_of(local, task))["revision"]
    return await local.call(
        "apply_thread", thread_id=task["thread_id"], revision=revision, **options
    )
