"""An import index, written by `regatta bind --python`. Format 1.

Python runs this at start-up because its folder is on PYTHONPATH. It puts the real
folders back on sys.path, and gives each a finder that knows which names the folder
holds. An import then touches only the folders that can answer it. Order, namespace
packages and metadata are Python's own business, as before.
"""

import os
import sys
from importlib import machinery

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType


class IndexedFinder(machinery.FileFinder):
    """Finds modules in one folder, and rules out other names without a system call."""

    def __init__(self, path: str, mtime: int, names: str) -> None:
        super().__init__(
            path,
            (machinery.ExtensionFileLoader, machinery.EXTENSION_SUFFIXES),
            (machinery.SourceFileLoader, machinery.SOURCE_SUFFIXES),
            (machinery.SourcelessFileLoader, machinery.BYTECODE_SUFFIXES),
        )
        self._indexed_mtime = mtime
        self._indexed_names = frozenset(names.split("/"))
        self._index_holds: bool | None = None

    def invalidate_caches(self) -> None:
        """Look at the folder again before trusting the index."""
        self._index_holds = None
        super().invalidate_caches()

    def find_spec(
        self, fullname: str, target: "ModuleType | None" = None
    ) -> "machinery.ModuleSpec | None":
        """Search as Python does, unless the folder is unchanged and lacks the name."""
        if fullname.rpartition(".")[2] not in self._indexed_names:
            if self._index_holds is None:
                self._index_holds = modified(self.path) == self._indexed_mtime
            if self._index_holds:
                return None
        return super().find_spec(fullname, target)


def modified(path: str) -> int:
    """Return when a folder last gained or lost an entry, or -1 if it is missing."""
    try:
        return os.stat(path).st_mtime_ns
    except OSError:
        return -1


def install(entries: "list[bytes]", index: "list[tuple[bytes, int, bytes]]") -> None:
    """Stand the real path in for this folder, then run the sitecustomize it hid."""
    here = os.path.dirname(os.path.abspath(__file__))
    real = [os.path.abspath(os.fsdecode(entry)) for entry in entries]
    path = [new for old in sys.path for new in (real if old == here else [old])]
    sys.path[:] = dict.fromkeys(path)
    for folder, mtime, names in index:
        name = os.fsdecode(folder)
        sys.path_importer_cache[name] = IndexedFinder(name, mtime, os.fsdecode(names))
    if __name__ == "sitecustomize" and here not in sys.path:
        own = sys.modules.pop(__name__)
        try:
            __import__(__name__)
        except ImportError as error:
            if error.name != __name__:
                raise
        finally:
            sys.modules.setdefault(__name__, own)
