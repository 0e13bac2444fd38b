"""Migrates stores, and dies part of the way through.

For each line of input, FOLDER, STORAGE and NUMBER with tabs between, it forks a migration and prints its
exit status: 9 if that reached the NUMBERth distinct line of the code that migrates, or else 0.
"""

import os
import sys
import threading
from contextlib import closing

from meshgate.home import Home
from meshgate.settings import Settings
from meshgate.storage.backends import jsonfiles, postgres  # noqa: F401  (imported once, before the forks)
from meshgate.storage.backends.base import open_backend

WATCHED = ("local.py", "sql.py", "database.py", "jsonfiles.py", "postgres.py")


def migrate(folder, storage, fatal):
    seen = set()

    def trace(frame, _event, _argument):
        if not frame.f_code.co_filename.endswith(WATCHED):
            return None
        seen.add((frame.f_code.co_filename, frame.f_lineno))
        if len(seen) >= fatal:
            os._exit(9)
        return trace

    threading.settrace(trace)
    sys.settrace(trace)
    with closing(open_backend(Home(folder), Settings(storage=storage))):
        os._exit(0)


if __name__ == "__main__":
    for line in sys.stdin:
        folder, storage, fatal = line.split("\t")
        if not os.fork():
            migrate(folder, storage, int(fatal))
        print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
