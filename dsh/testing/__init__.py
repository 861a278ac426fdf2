"""What plugin authors test with. With dsh installed, pytest also has the fixture `harness`."""

from dsh.testing.harness import Harness, Turn
from dsh.testing.streams import check_stream

__all__ = ["Harness", "Turn", "check_stream"]
