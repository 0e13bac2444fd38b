"""Runs DBOS workflows on the database that is named. For each line `TASKS STEPS`, it prints the seconds."""

import sys
import time

from dbos import DBOS  # type: ignore[import-not-found]


@DBOS.step()  # type: ignore[untyped-decorator]
def double(number: int) -> int:
    return 2 * number


@DBOS.workflow()  # type: ignore[untyped-decorator]
def steps(count: int) -> int:
    return sum(double(number) for number in range(count))


DBOS(config={"name": "bench", "system_database_url": sys.argv[1], "log_level": "ERROR", "enable_otlp": False})
DBOS.launch()
for line in sys.stdin:
    tasks, count = map(int, line.split())
    began = time.monotonic()
    handles = [DBOS.start_workflow(steps, count) for _ in range(tasks)]
    sums = {handle.get_result() for handle in handles}
    print(time.monotonic() - began, *sums, flush=True)
DBOS.destroy()
