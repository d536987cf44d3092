from tests.harness import python  # noqa: F401
