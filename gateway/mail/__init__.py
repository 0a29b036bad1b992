"""gptmail's files. Everything here blocks."""
