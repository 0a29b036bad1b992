"""Questions about the past, answered from the log. Nothing here writes to the state folder."""
