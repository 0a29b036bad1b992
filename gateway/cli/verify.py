"""`verify`: is the log what the gateway wrote?"""

import sys

import click

from gateway.audit.verify import verify
from gateway.cli.options import (
    Places,
    Receipt,
    json_flag,
    parse_receipt,
    receipts_option,
    with_places,
)
from gateway.cli.terminal import progress_bar, show, show_json


@click.command()
@receipts_option
@click.argument("more", nargs=-1, metavar="", type=parse_receipt)
@json_flag
@with_places
def command(
    places: Places, receipts: tuple[Receipt, ...], more: tuple[Receipt, ...], as_json: bool
) -> None:
    """Check every line, the chain and the blobs, and print the head's receipt."""
    with progress_bar("Verifying") as progress:
        report = verify(places.with_log(), receipts + more, progress)
    if as_json:
        show_json(report)
    else:
        for problem in report.problems:
            place = f", line {problem.line}, seq {problem.seq}" if problem.seq else ""
            show(f"FAILED: {problem.file}{place}: {problem.message}", "red")
        for repair in report.repairs:
            kept = f"{repair.lost} events were unreadable; see {repair.kept_in}"
            show(f"REPAIRED at {repair.at}: {repair.reason}. {kept}.", "yellow")
        if report.absent_blobs:
            show(f"{report.absent_blobs:,} references are to blobs that are pruned or left out.")
        if report.ok:
            show(f"OK: {report.events:,} events and {report.blobs:,} blobs are intact.", "green")
            show(f"Head receipt: {report.head}")
    sys.exit(0 if report.ok else 1)
