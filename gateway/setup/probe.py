"""Asking an agent's CLI for its version and login, the way a task would start it. No model runs."""

import secrets
import tempfile
from pathlib import Path

import trio

from gateway.actors.programs import agent_environment
from gateway.agents import ADAPTERS
from gateway.masking import secret_values
from gateway.runner import spool
from gateway.runner.client import Launch, Runner, SpoolRead
from gateway.runner.programs import ProgramError, resolve
from gateway.settings import Agent
from gateway.setup.findings import Finding
from gateway.text import decode, shorten, without_colour

PATIENCE_S = 15


async def probe(name: str, agent: Agent) -> Finding:
    check, adapter, env = f"agent {name}", ADAPTERS[agent.adapter], agent_environment(agent)
    try:
        program = await trio.to_thread.run_sync(resolve, agent.program, env)
        if not adapter.login_status:
            return Finding(check, "ok", program[0])  # any program may do real work when it is run
        code, version = await _ask((*program, "--version"), env)
        if code:
            return Finding(
                check, "failed", f"{program[0]} --version failed: {version}", "Install it again."
            )
        code, said = await _ask((*program, *adapter.login_status), env)
    except ProgramError as error:
        return Finding(check, "failed", str(error), "Install it again, or correct `command`.")
    except trio.TooSlowError:
        message = f"It hangs: no answer in {PATIENCE_S} s."
        return Finding(check, "failed", message, "Run it in a terminal to see what it waits for.")
    about = f"{version}, at {program[-1]}"
    if code == 0:
        return Finding(check, "ok", f"{about}; logged in")
    keys = {name.upper() for name in (*adapter.login_env, *agent.pass_env, *agent.env)}
    if secret_values((name, value) for name, value in env.items() if name.upper() in keys):
        return Finding(check, "ok", f"{about}; not logged in, but given a key, which wasn't tried")
    words = f" It says: {said}" if len(said) > 1 else ""  # and not the brace that opens JSON
    login = f"{agent.adapter} {adapter.login}"
    return Finding(check, "failed", f"{about}; not logged in.{words}", f"Run `{login}`.")


async def _ask(argv: tuple[str, ...], env: dict[str, str]) -> tuple[int, str]:
    """Return a command's exit code, and the first line of its stdout or else of its stderr."""
    heard, news = {spool.STDOUT: b"", spool.STDERR: b""}, SpoolRead([])

    async def unrecorded(pid: int, created: float) -> None:
        """Do nothing, since `doctor` writes no events."""

    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        runner, launch = (
            Runner(Path(scratch, "run")),
            Launch(argv, str(Path.home()), env, PATIENCE_S),
        )
        await runner.start(launch, f"doctor_{secrets.token_hex(8)}", unrecorded)
        while news.ending is None:
            await runner.pause()
            news = await trio.to_thread.run_sync(runner.read)
            for kind, data in news.records:
                heard[kind] = (heard.get(kind, b"") + data)[:4096]
    if news.ending.kind == "timed_out":
        raise trio.TooSlowError
    if (code := news.ending.exit_code) is None:
        raise ProgramError(news.ending.detail or f"{argv[0]} did not run to its end.")
    text = without_colour(decode(heard[spool.STDOUT] or heard[spool.STDERR]))
    return code, shorten(text.strip().partition("\n")[0].strip(), 200)
