"""Running git safely, and reading status, diffs and history with it."""
