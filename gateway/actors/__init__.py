"""The actors, in nested nurseries: one supervisor, an actor a busy thread, an actor a task."""
