from tests.clients.library.harness import channel, join, python, shared_home  # noqa: F401
