from tests.clients.library.harness import (  # noqa: F401
    agent,
    channel,
    front,
    join,
    python,
    shared_home,
)
from tests.clients.library.proxy import proxy  # noqa: F401
