"""The rules of tasks and threads, with no I/O. Clocks and ids come in as data.

`decide` turns a state and a command into events or a refusal. `evolve` turns a state and an event
into the next state. `effects` says what should be happening in a state.
"""
