"""`cleo-mcp-server`: exactly the three CLEO tools, behind every hook."""

import sys

from hookhost import cli


def main() -> None:
    if sys.argv[1:] == ["--version"]:
        cli.main(["--version"])
    cli.main(["serve", "--only", "sentient", *sys.argv[1:]])
