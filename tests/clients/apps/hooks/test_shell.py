import pytest

from hubbub.apps.hooks.shell import alias_in


@pytest.mark.parametrize(
    ("script", "alias"),
    [
        ("hubbub send --text '' c \\\n  --from ada", "ada"),
        ("hubbub send c --as ada <<END\nit's done\nEND", "ada"),
        ("hubbub grep c cache --from bo\nhubbub pull c --as ada|cat", "ada"),
        ("hubbub work c --group g --as worker -- true", None),
        ("hubbub send c hello --as boss --human", None),
        ("hubbub list && mail --from bo", None),
        ("cd src/hubbub; mail --from bo", None),
        ('hubbub pull c --as "$ME"', None),
    ],
)
def test_only_an_alias_that_the_agent_speaks_as_is_found(script, alias):
    assert alias_in(script) == alias
