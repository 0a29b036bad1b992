"""The actors, in nested nurseries: a supervisor, and one for each busy thread, task and mailbox."""
