"""What the broker and the link both know of a shared channel's settings."""

import re


def without_secrets(urls: str) -> str:
    """NATS URLs as they may be shown: with no user, password or token."""
    return ",".join(re.sub(r"^(\w+://)?.*@", r"\1", url.strip()) for url in urls.split(","))
