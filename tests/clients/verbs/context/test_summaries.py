import threading

import pytest

from tests.support import is_alive, kill_broker, until


class Model:
    def __init__(self):
        self.prompts = []

    def __call__(self, prompt):
        self.prompts.append(prompt)
        return f"digest {len(self.prompts)}\n"


@pytest.fixture
def hub(connect):
    client = connect("ada")
    client.send_many("c", ["apples", "pears"])
    return client


def summary(hub, summarizer, **options):
    return hub.context("c", fidelity="summary", summarizer=summarizer, **options)


def test_a_summary_is_cached_beside_the_log_and_extended(hub, home):
    model = Model()
    assert summary(hub, model) == ("## [1-2] summary\ndigest 1\n", "summary", None, [], [])
    assert "apples" in model.prompts[0] and "pears" in model.prompts[0]
    kill_broker(home)
    assert "digest 1" in summary(hub, model).text

    assert hub.send("c", "plums").id == 3
    assert summary(hub, model).text == "## [1-3] summary\ndigest 2\n"
    assert "digest 1" in model.prompts[1] and "plums" in model.prompts[1]
    assert "apples" not in model.prompts[1]
    assert [message.text for message in hub.history("c")] == ["apples", "pears", "plums"]

    assert summary(hub, model, upto=2).text == "## [1-2] summary\ndigest 1\n"
    assert summary(hub, model, upto=1).text == "## [1] summary\ndigest 3\n"
    assert "pears" not in model.prompts[2] and "digest" not in model.prompts[2]
    assert "digest 4" in summary(hub, model, refresh=True).text
    assert "apples" in model.prompts[3]
    assert "digest 4" in summary(hub, model).text


def test_a_summary_does_not_outlive_a_reset_even_one_during_its_writing(hub):
    model = Model()
    summary(hub, model, upto=1)
    summary(hub, lambda prompt: hub.reset("c") and "digest of the past")
    assert summary(hub, model).text == ""
    hub.send("c", "plums")
    summary(hub, model)
    assert len(model.prompts) == 2
    assert "digest" not in model.prompts[1]


def test_a_damaged_cache_is_written_anew(hub, home):
    model = Model()
    summary(hub, model)
    cache = home / "channels" / "c" / "memos"
    cache.write_bytes(cache.read_bytes().replace(b"digest", b"DIGEST"))
    assert "digest 2" in summary(hub, model).text


def test_what_the_model_never_saw_stays_marked(hub):
    model = Model()
    hub.send_many("c", ["x" * 1000] * 500)
    [(first, last)] = summary(hub, model).omitted
    assert len(model.prompts) == 1 and len(model.prompts[0].encode()) < 101_000
    assert "apples" in model.prompts[0] and f"## [{last + 1}] ada" in model.prompts[0]
    hub.send("c", "plums")
    assert f"## [{first}-{last}] left out" in summary(hub, model).text


def test_a_wordy_summary_is_held_to_the_budget(hub):
    for budget in (1, 45, 100, 101, 102, 1000):
        view = summary(hub, lambda prompt: "語" * 100_000, budget=budget)
        assert len(view.text.encode()) <= budget
        assert ("語" in view.text) == (budget >= 100) == bool(view.clipped) != bool(view.omitted)


def test_commands_coroutines_and_the_environment_can_summarize(hub, monkeypatch):
    async def model(prompt):
        return "awaited"

    assert summary(hub, "grep -c pears").text.endswith("\n1\n")
    assert "awaited" in summary(hub, model, refresh=True).text
    monkeypatch.setenv("HUBBUB_SUMMARIZER", "echo preset")
    assert "preset" in summary(hub, None, refresh=True).text


def test_without_a_summary_the_result_is_compact_and_says_why(hub):
    compact = hub.context("c", fidelity="compact")
    for summarizer, reason in [
        (None, "there is no summarizer"),
        ("no-such-model", "not found"),
        ("echo half; echo out of credit >&2; exit 3", "exited with status 3: out of credit"),
        ("echo", "empty answer"),
        (lambda prompt: 1 / 0, "raised ZeroDivisionError"),
        (lambda prompt: None, "returned NoneType"),
    ]:
        view = summary(hub, summarizer)
        assert reason in view.fallback
        assert view._replace(fallback=None) == compact


def test_a_summarizer_that_overruns_is_given_up(hub, tmp_path):
    release, pid = threading.Event(), tmp_path / "pid"
    assert "timed out" in summary(hub, lambda prompt: release.wait(), timeout=0.05).fallback
    release.set()

    def has_started_and_timed_out():
        view = summary(hub, f"sleep 100 & echo $! > {pid}; wait", timeout=0.2)
        assert view.fallback == "the summarizer timed out after 0.2 s"
        return pid.exists() and pid.read_text()

    child = int(until(has_started_and_timed_out))
    until(lambda: not is_alive(child))
