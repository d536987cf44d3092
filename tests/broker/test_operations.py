"""Runs the recipes in docs/operations.md as they are written."""

import os
import re
import shutil
import stat
import subprocess
import threading
from pathlib import Path

from hubbub_broker.settings import load_settings
from tests.support import HUBBUB, end_broker

PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def block(start):
    return re.search(f"```{start}\n(.*?)```", PAGE, re.DOTALL)[1]


def test_the_example_settings_load(tmp_path):
    (tmp_path / "broker.toml").write_text(block("toml"))
    settings = load_settings(str(tmp_path / "broker.toml"))
    assert settings.retention("ticks") == (30 * 86_400, 512 << 20)
    assert settings.retention("team.decisions") == (0, 0)


def test_a_backup_of_a_busy_home_restores(configure, connect, tmp_path):
    configure('segment_bytes = "4K"')
    restored = tmp_path / "new home"
    environment = os.environ | {
        "PATH": f"{Path(HUBBUB).parent}{os.pathsep}{os.environ['PATH']}",
        "BACKUP": str(tmp_path / "my backup.tar"),
        "RESTORED": str(restored),
    }
    ada, bob = connect("ada"), connect("bob")
    ada.open("build.log", topic="named like a segment")
    ada.send_many("busy", [f"message {id}" for id in range(1, 501)])
    done = threading.Event()

    def chatter():
        for id in range(501, 20_000):
            ada.send("busy", f"message {id}")
            bob.pull("busy")
            if done.is_set():
                return

    traffic = threading.Thread(target=chatter)
    traffic.start()
    try:
        subprocess.run(["sh", "-c", block("sh\n# back up")], env=environment)
    finally:
        done.set()
        traffic.join()
    try:
        subprocess.run(["sh", "-ec", block("sh\n# restore")], env=environment, check=True)
        with connect("ada", home=restored) as hub:
            texts = {x.id: x.text for x in hub.pull("busy", since=0).messages}
            assert hub.topic("build.log")["topic"] == "named like a segment"
            new = hub.send("busy", "after the restore").id
        with connect("bob", home=restored) as hub:
            assert hub.pull("busy").messages[-1].id == new
    finally:
        end_broker(restored)
    assert len(texts) >= 500
    assert texts == {id: f"message {id}" for id in range(1, len(texts) + 1)}
    assert stat.S_IMODE(restored.stat().st_mode) == 0o700


def test_no_reader_misses_a_message_after_a_copy_made_in_the_wrong_order(rig, tmp_path, fsync):
    rig.start(tmp_path / "live", fsync=fsync).send("a", "one")
    shutil.copytree(rig.home, tmp_path / "copy")
    rig.send("a", "two")
    rig("commit", channel="a", alias="bob", cursor=2)
    shutil.copy(rig.home / "channels/a/cursors", tmp_path / "copy/channels/a")
    rig.start(tmp_path / "copy", fsync=fsync).send("a", "new")
    assert rig.read("a", rig.cursor("a", "bob")) == ({3: "new"}, [])
