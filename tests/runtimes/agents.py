"""Each real runtime, pointed at a scripted model, and the calls that make it use Hubbub."""

import json
import os
import shlex
import subprocess
import textwrap

import psutil

from tests.runtimes.dialects import Call
from tests.runtimes.model import Model
from tests.runtimes.terminal import PATIENCE, Terminal
from tests.support import HUBBUB


class Agent:
    """One runtime with a home of its own. Its environment takes nothing from the caller's."""

    name = ""
    headless = ""  # the command that reads a prompt on stdin, answers and ends
    prompt_sign = ""  # what its screen shows once a person can type
    questions = ()  # what its screen asks at the first start, and the key that answers

    def __init__(self, home, path, hubbub_home):
        self.home, self.model = home, Model()
        self.project = home / "project"
        self.project.mkdir(parents=True)
        # A login shell resets the PATH, and a person's profile sets it again.
        self.write(".profile", f"export PATH={shlex.quote(path)}\n")
        self.env = {
            "HOME": str(home),
            "PATH": path,
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "HUBBUB_HOME": str(hubbub_home),
        }
        self.env |= {x: os.environ[x] for x in ["PYTHONPYCACHEPREFIX"] if x in os.environ}
        self._terminals = []
        self.configure()

    def configure(self):
        """Write the settings of a person who has used this runtime before."""
        raise NotImplementedError

    def shell(self, command):
        raise NotImplementedError

    def tool(self, name, **arguments):
        raise NotImplementedError

    def write(self, name, content):
        path = self.home / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))

    def run(self, *command, input=""):
        done = subprocess.run(
            command,
            input=input,
            env=self.env,
            cwd=self.project,
            capture_output=True,
            text=True,
            timeout=PATIENCE,
        )
        assert done.returncode == 0, (done.stdout, done.stderr)
        return done.stdout

    def hubbub(self, *arguments):
        return json.loads(self.run(HUBBUB, *arguments))

    def run_headless(self, *steps):
        """Return what the model was told after each step."""
        first = len(self.model.turns)
        self.model.script(*steps, "That is all.")
        assert "That is all." in self.run(*self.headless.split(), input="Begin.")
        return [turn.news for turn in self.model.turns[first + 1 :]]

    def open_terminal(self):
        terminal = Terminal(self.home / f"tmux{len(self._terminals)}", self.env)
        self._terminals.append(terminal)
        terminal.start(self.name, self.project)
        for question, key in self.questions if len(self._terminals) == 1 else ():
            terminal.press(key, on=question)
        terminal.wait_for(self.prompt_sign)
        return terminal

    def converse(self, terminal, *steps):
        """Type a prompt, and return once the model has taken these steps and ended its turn."""
        serial = len(self.model.turns)
        self.model.script(*steps, f"Answer {serial} ends.")
        terminal.say(f"Prompt {serial}")
        terminal.wait_for(f"Answer {serial} ends.")

    def processes(self):
        """Every process that runs with this agent's home."""
        found = psutil.process_iter(["environ", "cmdline"])
        return [x for x in found if (x.info["environ"] or {}).get("HOME") == str(self.home)]

    def close(self):
        for terminal in self._terminals:
            print(terminal.screen())  # pytest shows it if the test failed
            terminal.close()
        for turn in self.model.turns:
            print(f"--- {self.name}'s model was told:\n{turn.news[-1000:]}")
        self.model.close()


class Claude(Agent):
    """Its sandbox is off by default. It is on here, which is the harder case."""

    name = "claude"
    headless = "claude -p"
    prompt_sign = "for shortcuts"
    questions = (("❯ Yes, set auto mode", "Down"), ("❯ No, keep manual mode", "Enter"))

    def configure(self):
        self.env |= {
            "ANTHROPIC_BASE_URL": self.model.url,
            "ANTHROPIC_API_KEY": "dummy",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
        }
        state = {
            "hasCompletedOnboarding": True,
            "customApiKeyResponses": {"approved": ["dummy"], "rejected": []},
            "projects": {str(self.project): {"hasTrustDialogAccepted": True}},
        }
        self.write(".claude.json", state)
        sandbox = {"enabled": True, "failIfUnavailable": True}
        settings = {"permissions": {"defaultMode": "default"}, "sandbox": sandbox}
        self.write(".claude/settings.json", settings)

    def shell(self, command):
        return Call("Bash", {"command": command})

    def tool(self, name, **arguments):
        return Call(f"mcp__hubbub__{name}", arguments)


class Codex(Agent):
    """Its model calls tools from a cell of JavaScript."""

    name = "codex"
    headless = "codex exec --skip-git-repo-check"
    prompt_sign = "for shortcuts"
    questions = (("› 1. Review hooks", "Down"), ("› 2. Trust all", "Enter"))

    def configure(self):
        self.env["SCRIPTED_KEY"] = "dummy"
        settings = f"""\
            # Only the scripted model is within reach.
            model_provider = "scripted"
            check_for_update_on_startup = false
            analytics.enabled = false
            features = {{ daemon_updates = false, remote_plugin = false, apps = false }}

            [model_providers.scripted]
            name = "scripted"
            base_url = "{self.model.url}/v1"
            env_key = "SCRIPTED_KEY"
            wire_api = "responses"

            [projects."{self.project}"]
            trust_level = "trusted"
            """
        self.write(".codex/config.toml", textwrap.dedent(settings))

    def shell(self, command):
        return self._cell("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def tool(self, name, **arguments):
        return self._cell(f"mcp__hubbub__{name}", arguments)

    def _cell(self, function, arguments):
        return Call("exec", f"text(await tools.{function}({json.dumps(arguments)}))")


class OpenCode(Agent):
    name = "opencode"
    headless = "opencode run"
    prompt_sign = "Ask anything"

    def configure(self):
        for fetching in ("AUTOUPDATE", "MODELS_FETCH", "DEFAULT_PLUGINS", "LSP_DOWNLOAD"):
            self.env[f"OPENCODE_DISABLE_{fetching}"] = "1"
        self.env["npm_config_offline"] = "true"
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": "dummy"},
            "models": {"model": {}},
        }
        settings = {
            "$schema": "https://opencode.ai/config.json",
            "model": "scripted/model",
            "enabled_providers": ["scripted"],
            "provider": {"scripted": provider},
        }
        text = "// Only the scripted model is within reach.\n" + json.dumps(settings, indent=2)
        self.write(".config/opencode/opencode.jsonc", text)

    def shell(self, command):
        return Call("bash", {"command": command, "description": "Run a command"})

    def tool(self, name, **arguments):
        return Call(f"hubbub_{name}", arguments)


class Gemini(Agent):
    name = "gemini"
    headless = "gemini"
    prompt_sign = "Type your message"

    def configure(self):
        self.env |= {"GOOGLE_GEMINI_BASE_URL": self.model.url, "GEMINI_API_KEY": "dummy"}
        settings = {
            "model": {"name": "gemini-2.5-pro"},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
            "privacy": {"usageStatisticsEnabled": False},
            "general": {"enableAutoUpdate": False, "enableAutoUpdateNotification": False},
        }
        text = "// Only the scripted model is within reach.\n" + json.dumps(settings, indent=2)
        self.write(".gemini/settings.json", text)
        self.write(".gemini/trustedFolders.json", {str(self.project): "TRUST_FOLDER"})

    def shell(self, command):
        return Call("run_shell_command", {"command": command})

    def tool(self, name, **arguments):
        return Call(f"mcp_hubbub_{name}", arguments)


AGENTS = {kind.name: kind for kind in (Claude, Codex, OpenCode, Gemini)}
