// Written by `hubbub setup opencode`. It reports OpenCode's events to `hubbub hook opencode`, under
// the names that other runtimes give them, and passes the notices on to the model.
import { spawn } from "node:child_process";

const PROGRAM = "/path/to/hubbub";
const WAKE_STATUS = 2;
const QUICK_MS = 10_000;

// Resolves to {status, stdout, stderr}. It never rejects, so a failure cannot stop OpenCode.
function hook(event, session, fields = {}, limit = { timeout: QUICK_MS }) {
  return new Promise((resolve) => {
    const output = { stdout: "", stderr: "" };
    const child = spawn(PROGRAM, ["hook", "opencode"], limit);
    child.on("error", () => resolve(output));
    child.on("close", (status) => resolve({ status, ...output }));
    for (const stream of ["stdout", "stderr"]) {
      child[stream].setEncoding("utf8").on("data", (text) => (output[stream] += text));
    }
    child.stdin.on("error", () => {});
    child.stdin.end(JSON.stringify({ hook_event_name: event, session_id: session, ...fields }));
  }).catch(() => ({}));
}

export const Hubbub = async ({ client }) => {
  // By session, the agent and model last chosen. A wake must not turn planning into building.
  const speakers = new Map();
  // By idle session, what ends its waiter. OpenCode may report the same idleness twice.
  const waiters = new Map();

  function endWaiter(id) {
    waiters.get(id)?.abort();
    waiters.delete(id);
  }

  async function wakeOnMessage(id) {
    if (waiters.has(id)) return;
    const { signal } = waiters.set(id, new AbortController()).get(id);
    // A subagent's session is idle because it has finished, and nobody would read its next turn.
    if ((await client.session.get({ path: { id } })).data?.parentID) return;
    const { status, stderr } = await hook("Stop", id, {}, { signal });
    if (status !== WAKE_STATUS) return;
    const parts = [{ type: "text", text: stderr.trim() }];
    await client.session.promptAsync({ path: { id }, body: { ...speakers.get(id), parts } });
  }

  return {
    event: async ({ event: { type, properties } }) => {
      if (type === "session.status" && properties.status.type === "idle") {
        wakeOnMessage(properties.sessionID).catch(() => {});
      } else if (type === "session.status") {
        endWaiter(properties.sessionID);
      } else if (type === "session.deleted") {
        endWaiter(properties.info.id);
        speakers.delete(properties.info.id);
        await hook("SessionEnd", properties.info.id);
      }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
      endWaiter(sessionID);
      speakers.set(sessionID, { agent: message.agent, model: message.model });
      const prompt = parts.map((part) => part.text ?? "").join("\n");
      await hook("UserPromptSubmit", sessionID, { prompt });
    },
    "shell.env": async ({ sessionID }, { env }) => {
      if (sessionID) env.HUBBUB_OPENCODE_SESSION = sessionID;
    },
    "tool.execute.before": async ({ tool, sessionID }, { args }) => {
      if (tool.startsWith("hubbub_")) args.conversation = `opencode-${sessionID}`;
    },
    "tool.execute.after": async ({ sessionID }, result) => {
      const { status, stdout } = await hook("PostToolUse", sessionID);
      if (status !== 0 || !stdout) return;
      const text = JSON.parse(stdout).hookSpecificOutput.additionalContext;
      // The result of an MCP tool has `content`, and that of a built-in tool has `output`.
      if (Array.isArray(result?.content)) result.content.push({ type: "text", text });
      else if (result) result.output += `\n\n${text}`;
    },
  };
};
