from tests.clients.proxy import proxy  # noqa: F401
from tests.harness import (  # noqa: F401
    agent,
    channel,
    front,
    join,
    python,
    shared_home,
)
