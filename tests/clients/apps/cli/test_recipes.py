"""The loops that Grapevine and Threadline document, run by a real shell."""

from tests.clients.apps.cli.helpers import json_lines, shell
from tests.programs import require


def test_the_poll_loop_and_the_pull_per_turn(cli):
    require("jq")
    output = shell(
        """
        R=$(hubbub send advice --as ada one)  # returns, though it starts the broker
        hubbub send advice --as ada --quiet two
        export GRAPEVINE_FROM=cassini
        CURSOR=0
        for pass in 1 2; do
          R=$(hubbub wait advice --as cassini --since $CURSOR --timeout 0.1)
          CURSOR=$(echo "$R" | jq -r .cursor)
          echo "$R" | jq -c .messages[]
        done
        printf "it's \\`x\\` and \\$var" | hubbub send advice --from ada --stdin --quiet
        for turn in 1 2; do
          R=$(hubbub pull advice --since $CURSOR)
          CURSOR=$(echo "$R" | jq -r .cursor)
          echo "$R" | jq -c .messages[]
        done
        hubbub tail advice --since 2 | grep --line-buffered -m 1 '"from"'
        """,
        cli.folder,
    )
    piped = "it's `x` and $var"
    assert [line["text"] for line in json_lines(output)] == ["one", "two", piped, piped]


def test_two_agents_in_their_own_folders_converse_through_a_killed_broker(cli):
    output = shell(
        """
        agent() {
          mkdir $1 && cd $1
          for turn in 1 2 3; do
            status=0
            hubbub listen --from $1 --idle 30 >/dev/null || status=$?
            if [ $status != 0 ]; then echo "$1 got $status"; return; fi
            if [ $1$turn = A1 ]; then kill -9 "$(cat "$HUBBUB_HOME/broker.pid")"; fi
            if [ $1$turn = A2 ]; then hubbub done --from $1 --text bye --quiet; return; fi
            hubbub send --from $1 --text "$1$turn" --quiet
          done
        }
        hubbub send --from A --text A0 --quiet
        agent A &
        agent B &
        wait
        grep -hE '^([AB][0-9]|bye)$' A/inbox.A.md B/inbox.B.md
        """,
        cli.folder,
    )
    assert output.splitlines() == ["B got 3", "B1", "B2", "A0", "A1", "bye"]
