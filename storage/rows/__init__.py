"""Everything that is stored. Times are microseconds since the epoch.

A change here is a change of format: raise `FORMAT`, and add a step in `migrations/`.
"""

from meshgate.storage.rows.access import *  # noqa: F403
from meshgate.storage.rows.catalog import *  # noqa: F403
from meshgate.storage.rows.files import *  # noqa: F403
from meshgate.storage.rows.hubs import *  # noqa: F403
from meshgate.storage.rows.mesh import *  # noqa: F403
from meshgate.storage.rows.tasks import *  # noqa: F403
from meshgate.storage.rows.workflows import *  # noqa: F403

FORMAT = 2
