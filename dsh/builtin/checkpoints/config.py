"""How much a checkpoint covers, and how long it is kept."""

from dataclasses import dataclass

KEPT_DAYS = 30


@dataclass
class Config:
    max_file_mib: int = 32
    """The largest file that is copied for undo."""
    max_store_mib: int = 2048
    """The size of one workspace's store. One directory may take a quarter of it."""

    def __post_init__(self) -> None:
        if not 0 < self.max_file_mib <= min(self.max_store_mib, 900):  # SQLite's longest value
            raise ValueError("maxFileMib must be from 1 to 900, and no more than maxStoreMib")
