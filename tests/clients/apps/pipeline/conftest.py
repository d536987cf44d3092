import re
import textwrap

import pytest

# Keeps its prompt in STEP.VISIT, and counts its calls. A file STEP.sh adds to what it does.
AGENT = """
cat > "$HUBBUB_STEP_ID.$HUBBUB_VISIT"
echo "$HUBBUB_STEP_ID" >> calls
if [ -e "$HUBBUB_STEP_ID.sh" ]; then . "./$HUBBUB_STEP_ID.sh"; fi
echo "<$HUBBUB_STEP_ID $HUBBUB_VISIT>"
"""


class Project:
    """A folder with a pipeline, whose agent is a script."""

    def __init__(self, cli):
        self._cli = cli
        self.folder = cli.folder

    def write(self, name, text):
        (self.folder / name).write_text(textwrap.dedent(text))

    def read(self, name):
        path = self.folder / name
        return path.read_text() if path.exists() else ""

    def run(self, *arguments, status=0):
        done = self._cli.run("run", "p.yaml", "--agent", AGENT, *arguments)
        assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
        done.name = self.name_in(done.stderr)
        return done

    def start(self, *arguments):
        process = self._cli.start("run", "p.yaml", "--agent", AGENT, *arguments)
        process.name = self.name_in(process.stderr.readline())
        return process

    @staticmethod
    def name_in(progress):
        found = re.search(r"# run (\S+);", progress)
        return found and found[1]

    def prompt(self, step, visit=1):
        return (self.folder / f"{step}.{visit}").read_text()

    @property
    def calls(self):
        return self.read("calls").split()


@pytest.fixture
def project(cli):
    return Project(cli)
