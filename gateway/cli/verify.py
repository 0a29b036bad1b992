"""`verify`: is the log what the gateway wrote?"""

import re
import sys

import click

from gateway.audit.verify import verify
from gateway.cli.options import Places, json_flag, with_places
from gateway.cli.terminal import progress_bar, show, show_json


@click.command()
@click.option(
    "--receipt",
    "receipts",
    multiple=True,
    metavar="SEQ:HASH",
    help="A receipt kept elsewhere. Shows a cut tail or a rewritten chain. Repeatable.",
)
@click.argument("more", nargs=-1, metavar="")
@json_flag
@with_places
def command(
    places: Places, receipts: tuple[str, ...], more: tuple[str, ...], as_json: bool
) -> None:
    """Check every line, the chain and the blobs, and print the head's receipt."""
    parsed = [_parse(receipt) for receipt in (*receipts, *more)]
    with progress_bar("Verifying") as progress:
        report = verify(places.with_log(), parsed, progress)
    if as_json:
        show_json(report)
    else:
        for problem in report.problems:
            place = f", line {problem.line}, seq {problem.seq}" if problem.seq else ""
            show(f"FAILED: {problem.file}{place}: {problem.message}", "red")
        if report.ok:
            show(f"OK: {report.events:,} events and {report.blobs:,} blobs are intact.", "green")
            show(f"Head receipt: {report.head}")
    sys.exit(0 if report.ok else 1)


def _parse(receipt: str) -> tuple[int, str]:
    match = re.fullmatch(r"([1-9][0-9]{0,18}):([0-9a-f]{64})", receipt.strip().lower())
    if not match:
        raise click.UsageError(f"{receipt!r} is not a receipt: SEQ, a colon and 64 hex digits.")
    return int(match[1]), match[2]
