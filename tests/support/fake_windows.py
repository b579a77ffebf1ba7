"""Emulates the file operation restrictions of Windows within this process."""

import errno
import os
import sys
from contextlib import suppress
from pathlib import Path


def emulate_windows_files(monkeypatch):
    import fcntl

    def patch_os_function(name, check):
        original = getattr(os, name)

        def call_with_check(*arguments, **options):
            # These modules have separate code paths for Windows.
            caller = sys._getframe(1).f_globals["__name__"]
            if not caller.startswith(("filelock", "tempfile")) and (caller, name) != (
                "shutil",
                "open",
            ):
                check(*arguments, **options)
            return original(*arguments, **options)

        monkeypatch.setattr(os, name, call_with_check)

    def check_open(path, *_, **__):
        if os.path.isdir(path):
            raise PermissionError(errno.EACCES, "A directory cannot be opened", str(path))

    def check_fsync(descriptor):
        if fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE == os.O_RDONLY:
            raise OSError(errno.EBADF, "Only a file that is open for writing can be flushed")

    def check_rename(source, target):
        if os.path.exists(target):
            raise FileExistsError(errno.EEXIST, "The rename target exists", str(target))
        _require_closed(source)

    def check_replace(source, target):
        _require_closed(source)
        _require_closed(target)

    patch_os_function("open", check_open)
    patch_os_function("fsync", check_fsync)
    patch_os_function("rename", check_rename)
    patch_os_function("replace", check_replace)
    patch_os_function("unlink", _require_closed)


def _require_closed(path, dir_fd=None):
    path = Path("" if dir_fd is None else f"/proc/self/fd/{dir_fd}", path).resolve()
    open_paths = [
        line.split(maxsplit=5)[-1] for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    for link in Path("/proc/self/fd").iterdir():
        with suppress(OSError):
            open_paths.append(os.readlink(link))
    if any(f"{open_path}/".startswith(f"{path}/") for open_path in open_paths):
        raise PermissionError(errno.EACCES, "The file is open or mapped", str(path))
