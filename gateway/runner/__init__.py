"""The one place where child processes start and end. Never through a shell."""
