"""Makes a script end at its first failing command, even one inside a pipe."""

import functools
import re
import shlex
import shutil
import subprocess

_PIPE = r"(?<![|>])\|(?!\|)"
# No condition's status comes from inside one of these.
_INERT = re.compile(
    r"""
    \\. | '[^']*' | "(?:\\.|[^"\\])*"
    | (?<!\S)\#[^\n]*  # a comment
    | \$\([^()]*\)  # a substitution
    | <<-?[ ]*['"]?(\w+).*?\n\t*\1\b  # a here-document
    """,
    re.DOTALL | re.VERBOSE,
)
_CONDITION = re.compile(
    rf"(?:^|[;&|({{]|\b(?:then|else|do)\b)[ \t]*(?:if|elif|while|until|!)\s[^;\n]*{_PIPE}"
    rf"|{_PIPE}\s*grep\s[^;|\n]*&&",
    re.MULTILINE,
)


def flaw(script: str) -> str | None:
    """What is wrong with a script's pipes, if anything.

    With `pipefail`, `if make | grep -q FAILED` is false just when `make` has failed, and nothing
    says so. Only the writer knows which status is meant.
    """
    if "pipefail" not in script and _CONDITION.search(_INERT.sub("_", script)):
        return (
            "has a pipe as a condition; begin it with `set +o pipefail` if only the "
            "pipe's last command counts, or with `set -o pipefail` if all do"
        )
    if re.search(_PIPE, script) and not _shell_with_pipefail():
        return "has a pipe, whose failure this /bin/sh would hide; install bash"
    return None


def strict(script: str) -> str:
    """The line for /bin/sh. The options share the first line, so that line numbers stay right."""
    if not re.search(_PIPE, script) or not (shell := _shell_with_pipefail()):
        return f"set -e; {script}"
    return "exec " + shlex.join([*shell, "-c", f"set -e -o pipefail; {script}"])


@functools.cache
def _shell_with_pipefail() -> list[str] | None:
    probe = subprocess.run(["/bin/sh", "-c", "set -o pipefail"], capture_output=True, check=False)
    if probe.returncode == 0:
        return ["/bin/sh"]
    # An older dash lacks the option. With these, bash behaves as it does, in `echo` too.
    bash = shutil.which("bash")
    return [bash, "--posix", "-O", "xpg_echo"] if bash else None
