"""The rules, with no I/O. Clocks and ids come in as data.

`decide` turns a state and a command into an event or a refusal. `evolve` turns a state and an
event into a state; the live gateway, the index rebuild and `replay` all use the same one.
"""
