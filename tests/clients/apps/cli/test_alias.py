import json

import pytest

from hubbub import HubbubError
from hubbub.config import save_alias, saved_alias
from hubbub.home import Home


def test_the_alias_is_kept_in_config_json_with_no_broker(cli, home):
    assert cli("alias")["alias"] is None
    assert not home.exists()
    assert cli("alias", "bashō")["alias"] == cli("alias")["alias"] == "bashō"
    assert cli.fails("alias", "a\x1bb")["error"] == "bad_name"
    assert json.loads((home / "config.json").read_bytes()) == {"alias": "bashō"}
    assert [path.name for path in home.iterdir()] == ["config.json"]


def test_the_default_home_is_in_the_users_own_folder(cli):
    cli("alias", "cole", env={"HUBBUB_HOME": "", "HOME": str(cli.folder)})
    assert saved_alias(Home(cli.folder / ".hubbub")) == "cole"


def test_a_file_saved_by_an_editor_is_read_and_its_other_settings_kept(home):
    home.mkdir()
    (home / "config.json").write_bytes(b'\xef\xbb\xbf{"alias": "cole",\r\n "theme": 1}\r\n')
    assert saved_alias(Home(home)) == "cole"
    save_alias(Home(home), "ada")
    assert json.loads((home / "config.json").read_bytes()) == {"alias": "ada", "theme": 1}


@pytest.mark.parametrize("content", [b"{oops", b"[]", b'{"alias": ["a"]}', b"\xff\xfe{\0}\0"])
def test_a_bad_file_is_named(home, content):
    home.mkdir()
    (home / "config.json").write_bytes(content)
    with pytest.raises(HubbubError, match=r"config\.json"):
        saved_alias(Home(home))
