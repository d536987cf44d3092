import ast
from pathlib import Path

import hubbub

ROOT = Path(__file__).parent.parent
# What the broker may take from the library: the wire definitions, what they rest on, and waiting.
SHARED = tuple(
    f"hubbub.{module}"
    for module in ("wire", "errors", "home", "units", "version", "spinning", "memory")
)


def imports_under(folder):
    found = set()
    for path in (ROOT / folder).rglob("*.py"):
        for node in ast.walk(ast.parse(path.read_bytes())):
            if isinstance(node, ast.Import):
                found.update(alias.name for alias in node.names)
            elif isinstance(node, ast.ImportFrom):
                found.update(f"{node.module}.{alias.name}" for alias in node.names)
    return found


def test_clients_never_import_the_broker():
    found = imports_under("clients")
    assert "msgpack" in found
    assert [name for name in found if name.startswith("hubbub_broker")] == []


def test_the_broker_imports_only_shared_definitions_from_the_library():
    taken = [name for name in imports_under("broker") if name.startswith("hubbub.")]
    assert "hubbub.wire.PROTOCOL" in taken
    assert [name for name in taken if not name.startswith(SHARED)] == []


def test_every_public_name_resolves():
    assert [name for name in hubbub.__all__ if not hasattr(hubbub, name)] == []
