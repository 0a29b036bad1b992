"""Finding the conflicts of a refresh that are not resolved yet."""

import os
from collections.abc import Collection, Iterator
from contextlib import closing

from gateway.errors import Refusal, listed
from gateway.workspace.changes.merging import ABSENT, Delta, Source, with_bases
from gateway.workspace.changes.three_way import added_marker
from gateway.workspace.files import paths
from gateway.workspace.git.objects import parents

# Where markers can't be used, the thread's version is set aside under its name plus this.
ASIDE = ".thread-version"


def unresolved(
    source: Source, deltas: list[Delta], conflicts: Collection[str]
) -> Iterator[tuple[str, str]]:
    """Yield the path of each conflict among these changes, and what is left to do about it."""
    if not conflicts:
        return
    for delta in deltas:
        for way in (*parents(delta.path), delta.path):
            name = way.removesuffix(ASIDE)
            if paths.shown(name) in conflicts and os.path.lexists(
                source.copy.root / (name + ASIDE)
            ):
                yield name, f"move {paths.shown(name)}{ASIDE} over it, or delete that"
    with closing(with_bases(source, [d for d in deltas if d.new_mode != ABSENT])) as sides:
        for delta, bases, new in sides:
            # In other files too, since one with markers may have been renamed.
            only_ours = paths.shown(delta.path) not in conflicts
            old = bases[0][1] if bases[0] else b""
            if new and (line := added_marker(old, new[1], only_ours=only_ours)):
                yield delta.path, f"a conflict marker on line {line}"


def require_resolved(source: Source, deltas: list[Delta], conflicts: Collection[str]) -> None:
    if left := dict(unresolved(source, deltas, conflicts)):
        names = [f"{paths.shown(path)} ({what})" for path, what in left.items()]
        raise Refusal(
            "conflict",
            f"Nothing was applied. These still have conflicts: {listed(names[:30])}. Resolve them "
            "with edit_files or resume_thread, or leave them out with `paths`.",
        )
