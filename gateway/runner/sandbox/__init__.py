"""Confining a program with a sandbox that the system, or another program, provides.

A `Layout` says what the program may see and change. `bubblewrap.py` and `codex.py` each turn one
into a command, and `proof.py` tries forbidden things under that command before it is trusted.
"""
