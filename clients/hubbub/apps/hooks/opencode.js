// Written by `hubbub setup opencode`. It reports OpenCode's events to `hubbub hook opencode`, under
// the names that other runtimes give them, and passes the notices on to the model.
import { spawn } from "node:child_process";

const PROGRAM = "/path/to/hubbub";
const WAKE_STATUS = 2;
const QUICK_MS = 10_000;

// Resolves to {status, stdout, stderr}. It never rejects, so a failure cannot stop OpenCode.
function hook(event, session, fields = {}) {
  return new Promise((resolve) => {
    const output = { stdout: "", stderr: "" };
    const timeout = event === "Stop" ? undefined : QUICK_MS;
    const child = spawn(PROGRAM, ["hook", "opencode"], { timeout });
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
  async function wakeOnMessage(id) {
    // A subagent's session is idle because it has finished, and nobody would read its next turn.
    if ((await client.session.get({ path: { id } })).data?.parentID) return;
    const { status, stderr } = await hook("Stop", id);
    if (status !== WAKE_STATUS) return;
    const parts = [{ type: "text", text: stderr.trim() }];
    await client.session.promptAsync({ path: { id }, body: { ...speakers.get(id), parts } });
  }

  // By session, the agent and model last chosen. A wake must not turn planning into building.
  const speakers = new Map();

  return {
    event: async ({ event: { type, properties } }) => {
      if (type === "session.status" && properties.status.type === "idle") {
        wakeOnMessage(properties.sessionID).catch(() => {});
      } else if (type === "session.deleted") {
        speakers.delete(properties.info.id);
        await hook("SessionEnd", properties.info.id);
      }
    },
    "chat.message": async ({ sessionID }, { message, parts }) => {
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
