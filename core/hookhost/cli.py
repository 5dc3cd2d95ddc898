"""What a plugin's subcommands need: a host or a store, and output that is safe for a terminal.

A subcommand is a click command, named by an entry point in the group `hookhost.cli`.
"""

from ._cli.diagnosis import diagnose
from ._cli.helpers import config_file, parse_arguments, pass_host, pass_store
from ._cli.main import main
from ._cli.terminal import confirm, echo, echo_json, echo_table, progress, terminal_width
from ._cli.times import parse_when

__all__ = [
    "config_file",
    "confirm",
    "diagnose",
    "echo",
    "echo_json",
    "echo_table",
    "main",
    "parse_arguments",
    "parse_when",
    "pass_host",
    "pass_store",
    "progress",
    "terminal_width",
]
