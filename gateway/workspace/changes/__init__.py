"""Snapshots of a folder, private copies, and merging and applying their changes."""
