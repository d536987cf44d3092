"""docs/api.md is what `make api` writes, and agrees with the library as Python sees it."""

import ast
import builtins
import inspect
import re

import hubbub
from tests.release.surface import set_in_init
from tools import api_page

TEXT = api_page.PAGE.read_text(encoding="utf-8")
SECTIONS = dict(re.findall(r"^#+ `([\w.]+)`$(.*?)(?=^#|\Z)", TEXT, re.MULTILINE | re.DOTALL))


def test_the_page_is_current():
    assert api_page.page() == TEXT, "run `make api`"


def public_names():
    """Yield each path with its value. A class is followed by its methods."""
    for module in (hubbub, hubbub.aio, hubbub.dicts, hubbub.testing):
        own = [k for k, v in vars(module).items() if getattr(v, "__module__", 0) == module.__name__]
        for name in getattr(module, "__all__", own):
            path, value = f"{module.__name__}.{name}", getattr(module, name)
            yield path, value
            if inspect.isclass(value):
                for method, function in inspect.getmembers(value, inspect.isfunction):
                    if not method.startswith("_"):
                        yield f"{path}.{method}", function


def as_python_sees(function):
    parameters = inspect.signature(function).parameters.values()
    bare = [each.replace(annotation=each.empty) for each in parameters if each.name != "self"]
    return str(inspect.Signature(bare))


def as_the_page_says(path):
    [code] = re.findall(r"```python\n(.*?)\n```", SECTIONS[path], re.DOTALL)
    [function] = ast.parse(f"{code}: ...").body
    for node in ast.walk(function):
        if isinstance(node, ast.arg):
            node.annotation = None
    return f"({ast.unparse(function.args)})"


def test_every_function_has_its_true_signature():
    functions = {path: value for path, value in public_names() if inspect.isfunction(value)}
    assert as_the_page_says("hubbub.Client.read") == "(channel, id)"
    for path, function in functions.items():
        if inspect.iscoroutinefunction(function):
            assert f"[`{function.__name__}`]" in SECTIONS[path.rpartition(".")[0]]
            path = path.replace(".aio.", ".")
        assert as_the_page_says(path) == as_python_sees(function), path


def test_every_class_shows_all_of_its_attributes():
    classes = {path: value for path, value in public_names() if inspect.isclass(value)}
    assert "hubbub.dicts.Stats" in classes
    for path, kind in classes.items():
        properties = dict(inspect.getmembers(kind, lambda value: isinstance(value, property)))
        names = {*properties, *set_in_init(kind), *inspect.get_annotations(kind)}
        shown = set(re.findall(r"^- `(\w+): ", SECTIONS[path], re.MULTILINE))
        assert shown == {name for name in names if not name.startswith("_")}, path


def test_no_class_derives_from_a_name_that_users_cannot_import():
    bases = re.findall(r"`([\w.]+)`", "".join(re.findall(r"Derives from .*", TEXT)))
    assert "HubbubError" in bases
    known = {*dir(builtins), "NamedTuple", *(path.rpartition(".")[2] for path, _ in public_names())}
    assert set(bases) <= known
