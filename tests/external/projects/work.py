"""The work folder's layout, and the ordinary user whose home is in it."""

from dataclasses import dataclass
from pathlib import Path

USER_NAME = "ac-projects"
USER_ID = 61234
OWNER = f"{USER_ID}:{USER_ID}"

# Where a suite sees `Work.home`. A sandbox may treat a home in a temporary folder differently.
MOUNTED_HOME = Path("/home", USER_NAME)


@dataclass(frozen=True)
class Work:
    root: Path

    @property
    def home(self) -> Path:
        return self.root / "home"

    @property
    def logs(self) -> Path:
        return self.root / "logs"

    def clean_copy(self, name: str) -> Path:
        """A project as it was fetched. No suite runs here."""
        return self.root / "sources" / name
