"""What error messages advise for adding an extra to this copy of Hubbub, or for upgrading it.

Hubbub is not on PyPI, where its name could be a stranger's package. So no command asks for it by
name. Each is built from what the installer recorded, and names the interpreter that is running.

Every client imports this module and only an error uses it, so slow imports are inside functions.
"""

import os
import sys
from typing import Any


def how_to_add(extra: str) -> str:
    """Advice that installs an extra's packages, and leaves Hubbub itself as it is."""
    from email import message_from_string

    requirements = message_from_string(_recorded("METADATA")).get_all("Requires-Dist", [])
    marker = f"; extra == '{extra}'"
    if packages := [each.removesuffix(marker) for each in requirements if each.endswith(marker)]:
        return f"run `{_pip_install(*packages)}`"
    return f"run `{_pip_install(f'.[{extra}]')}` in Hubbub's source folder"


def how_to_upgrade() -> str:
    """Advice that installs the newest Hubbub from where this one came."""
    import json
    import shlex
    from urllib.parse import unquote, urlsplit

    origin: dict[str, Any] = json.loads(_recorded("direct_url.json") or "{}")
    url = origin.get("url", "")
    if "vcs_info" in origin:
        repository = f"{origin['vcs_info']['vcs']}+{url}"
        return f"run `{_pip_install('--upgrade', repository)}`"
    folder = unquote(urlsplit(url).path)
    if "dir_info" in origin and os.path.exists(os.path.join(folder, ".git")):
        flags = ["--editable"] if origin["dir_info"].get("editable") else []
        return f"run `git -C {shlex.quote(folder)} pull && {_pip_install(*flags, folder)}`"
    # An archive, a wheel or a plain folder holds one version, and does not say where the next is.
    return f"get a newer Hubbub, and run `{_pip_install('.')}` in its source folder"


def _recorded(name: str) -> str:
    """One of the files that the installer left about this copy, or nothing."""
    from importlib import metadata

    try:
        return metadata.distribution("hubbub").read_text(name) or ""
    except metadata.PackageNotFoundError:
        return ""


def _pip_install(*arguments: str) -> str:
    import shlex

    if _recorded("INSTALLER").strip() == "uv":  # whose environments have no pip
        return shlex.join(["uv", "pip", "install", "--python", sys.executable, *arguments])
    return shlex.join([sys.executable, "-m", "pip", "install", *arguments])
