"""The policy packs that come with hookhost."""

from pathlib import Path

CODING = Path(__file__).with_name("coding.cedar")
