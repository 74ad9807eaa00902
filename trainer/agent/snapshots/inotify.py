"""The kernel's reports of changed paths, for folders that are too large to scan often."""

import sys


class Inotify:
    """`complete` is false on macOS and past the limit on watches. A change may then go unreported."""

    def __init__(self) -> None:
        self.complete = sys.platform == "linux"
        self._folders: dict[int, list[str]] = {}
        if self.complete:
            from inotify_simple import INotify, flags

            self._flags, self._content = flags, flags.MODIFY | flags.ATTRIB | flags.CLOSE_WRITE
            self._mask = self._content | flags.CREATE | flags.DELETE
            self._mask |= flags.MOVED_FROM | flags.MOVED_TO | flags.ONLYDIR
            try:
                self._queue = INotify()
            except OSError:
                self.complete = False

    def watch(self, root: str, folder: str) -> None:
        try:
            if self.complete:
                self._folders.setdefault(self._queue.add_watch(root + folder, self._mask), []).append(folder)
        except (FileNotFoundError, NotADirectoryError):
            pass
        except OSError:
            self.complete = False

    def read(self) -> dict[str, bool] | None:
        """Each path, and whether names have come or gone in it. None if the kernel dropped events."""
        found: dict[str, bool] = {}
        for event in self._queue.read(timeout=0) if self.complete else ():
            if event.mask & self._flags.Q_OVERFLOW:
                return None
            is_content = event.mask & self._content
            for folder in self._folders.get(event.wd, ()):  # several, if it was renamed or is linked
                found[f"{folder}/{event.name}"] = found.get(f"{folder}/{event.name}", False)
                found[folder] = found.get(folder, False) or not is_content
            if event.mask & self._flags.IGNORED:
                self._folders.pop(event.wd, None)
        return found
