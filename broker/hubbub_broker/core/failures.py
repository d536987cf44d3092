"""How an exception in the broker is told to a client."""

import errno
import logging
import os
from typing import Any

from hubbub.errors import HubbubError, Refused

logger = logging.getLogger(__name__)


def storage_error(error: OSError) -> Refused:
    if error.errno in (errno.ENOSPC, errno.EDQUOT):
        return Refused("disk_full", f"the disk that holds {os.getcwd()} is full; free some space")
    return Refused("storage", f"the broker cannot use its disk: {error}")


def explain(error: Exception) -> HubbubError:
    """What to tell a client of an exception. No request may take the broker down."""
    if isinstance(error, HubbubError):
        return error
    if isinstance(error, OSError):
        return storage_error(error)
    logger.error("a request failed unexpectedly", exc_info=error)
    return HubbubError("internal", f"the broker failed ({error!r:.200}); see broker.log")


def encode_error(error: HubbubError) -> dict[str, Any]:
    return {"code": error.code, "message": error.message, **error.details}
