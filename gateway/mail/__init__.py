"""Reading and writing gptmail's files. All of it is blocking I/O, for worker threads."""
