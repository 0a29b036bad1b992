"""The state folder: the log and its blobs, the index built from them, and the journal."""
