from tests.clients.apps.cli.helpers import run_with_closed_output
from tests.harness import texts


def test_the_cursor_moves_only_past_what_was_printed(cli, connect):
    ada = connect("ada")
    ada.send_many("c", ["one", "two", "three"])

    def unread():
        return texts(connect("bob").pull("c"))

    context = ("context", "c", "--as", "bob")
    cli.run(*context)
    cli.run(*context, "--mark-read", "--budget", 1)
    assert run_with_closed_output(cli, *context, "--mark-read").returncode == 1
    assert unread() == ["one", "two", "three"]
    assert "two" in cli.run(*context, "--mark-read", "--upto", 2).stdout
    assert unread() == ["three"]
    assert cli.fails("context", "c", "--mark-read", "--json")["error"] == "no_identity"

    bob = connect("bob")
    assert "three" in bob.context("c", mark_read=True).text
    ada.send("c", "four")
    assert texts(bob.wait("c")) == ["four"]
