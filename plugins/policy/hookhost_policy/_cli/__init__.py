"""`hookhost policy`."""

import click

from .check import check
from .replay import replay
from .rules import show, validate


@click.group(commands=[check, replay, show, validate])
def policy() -> None:
    """Check the policies, explain a decision, or try a draft on the recorded calls."""
