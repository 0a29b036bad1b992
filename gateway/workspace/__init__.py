"""A project's files and repository, under one policy. All of it is blocking I/O."""
