"""A project's files and repository, under one policy. Everything here blocks."""
