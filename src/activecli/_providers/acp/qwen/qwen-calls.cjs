// Tells the library what each tool call of Qwen Code's does, and lets a turn go on after a call was refused.
// `qwen-preload.cjs` loads it.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { subscribe } = require("node:diagnostics_channel");
const fs = require("node:fs");
const { StringDecoder } = require("node:string_decoder");

const SESSION = "cli/src/acp-integration/session/Session.ts";
const LARGEST = 16 << 20; // Bytes of a file, as in `changes.py`.
const MOST_PRINTED = 1 << 20; // Bytes of one command that are told as it runs. Nothing holds back a faster writer.
const DRAIN_MS = 50;
const BOM = "\ufeff";

const toolCall = new AsyncLocalStorage(); // The main agent's. A subagent's calls run inside the one that started it.
const denials = new Set(); // The words in which calls have been denied by a rule, a mode or a hook.

module.exports = (tools) => {
  watchCalls(tools);
  watchOutput(tools);
  goOnAfterRefusals(tools);
  keepServersAfterInterrupts(tools);
};

function watchCalls({ wrap, around, tell, onUpdate }) {
  wrap("core/src/core/permissionFlow.ts", "evaluatePermissionFlow", async (evaluate, config, call, name, ...more) => {
    const flow = await evaluate(config, call, name, ...more);
    if (flow.finalPermission === "deny") {
      denials.add(flow.denyMessage);
      return flow;
    }
    const details = call.getConfirmationDetails.bind(call);
    if (["edit", "write_file"].includes(name)) await details(more[1]).then(edited).then((edit) => tell("editing", edit), () => {});
    call.getConfirmationDetails = async (...args) => {
      const asked = await details(...args);
      const onConfirm = (outcome, payload) => {
        if (outcome === "cancel" && payload) payload.cancelMessage ??= payload.answers?.reason ?? undefined;
        return asked.onConfirm(outcome, payload);
      };
      return { ...asked, onConfirm, askedByRule: Boolean(flow.pmForcedAsk) };
    };
    return flow;
  });
  wrap("cli/src/acp-integration/session/permissionUtils.ts", "interactionMetaFields", (fields, asked) => ({
    ...fields(asked),
    askedByRule: asked.askedByRule,
  }));

  const triggers = "core/src/core/toolHookTriggers.ts";
  wrap(triggers, "firePreToolUseHook", async (fire, ...args) => {
    const result = await fire(...args);
    if (!result.shouldProceed) denials.add(result.blockReason || "Blocked by PreToolUse hook");
    return result;
  });
  wrap(triggers, "firePermissionRequestHook", async (fire, ...args) => {
    const result = await fire(...args);
    if (result.hasDecision && !result.shouldAllow) denials.add(result.denyMessage || "Permission denied by hook");
    return result;
  });

  onUpdate((update, session) => {
    const { toolName, parentToolCallId, phase, subagentProgress } = update._meta ?? {};
    // The first frames of a call have no input yet, and may name the tool through which another is called.
    if (phase === "preparing" || subagentProgress) return null;
    if (parentToolCallId && update.status === "pending" && update.kind !== "edit") return { ...update, status: "in_progress" };
    if (update.rawOutput?.type === "shell_result") {
      return { ...update, rawOutput: update.rawOutput.text, content: [] }; // The content is a form for the model.
    }
    if (update.status !== "failed") return update;
    const words = update.content?.[0]?.content?.text ?? "";
    if ([...denials].some((denial) => words.includes(denial))) tell("denied", { id: update.toolCallId });
    const call = toolCall.getStore();
    if (update.toolCallId !== call?.id || toolName !== call.name) return update;
    // This may be the only frame about a call that did not run.
    return { ...session.toolCallEmitter.resolveToolMetadata(call.name, call.args), rawInput: call.args, ...update };
  });
}

/** The whole file before and after an edit. What the CLI shows has lost the line endings and the byte order mark. */
function edited({ filePath: path, newContent }) {
  const status = fs.statSync(path, { throwIfNoEntry: false });
  if (status && !(status.isFile() && status.size <= LARGEST)) throw new RangeError("no diff is made of it");
  const before = status && new TextDecoder("utf-8", { fatal: true, ignoreBOM: true }).decode(fs.readFileSync(path));
  const after = before?.includes("\r\n") ? newContent.replace(/\r?\n/g, "\r\n") : newContent;
  return { path, before, after: before?.startsWith(BOM) && !after.startsWith(BOM) ? BOM + after : after };
}

/** The CLI keeps a command's output until its end, so it is read from the process. */
function watchOutput({ wrap, tell }) {
  const running = new AsyncLocalStorage();
  wrap("core/src/sandbox/runtime-shell.ts", "executeRuntimeShell", (execute, ...args) => {
    const call = toolCall.getStore();
    const isTold = call?.name === "run_shell_command" && !call.args?.is_background;
    return running.run({ id: isTold && call.id }, execute, ...args);
  });
  subscribe("child_process", ({ process: child }) => {
    if (!running.getStore()) return;
    const { id } = running.getStore();
    drainBeforeExit(child);
    let left = MOST_PRINTED;
    const follow = (stream) => {
      const decoder = new StringDecoder();
      stream?.on("data", (bytes) => {
        const text = left > 0 && decoder.write(bytes);
        left -= bytes.length;
        if (text) tell("printed", { id, text });
      });
    };
    if (id) child.once("spawn", () => [child.stdout, child.stderr].forEach(follow));
  });
}

/** The CLI stops reading at `exit`, which can overtake the last output. A daemon may hold the pipes open for ever. */
function drainBeforeExit(child) {
  const emit = child.emit.bind(child);
  let exit;
  const release = () => {
    const held = exit;
    exit = undefined;
    if (held) emit("exit", ...held);
  };
  child.emit = (name, ...args) => {
    if (name === "close") release();
    if (name !== "exit") return emit(name, ...args);
    exit = args;
    setTimeout(() => setImmediate(release), DRAIN_MS); // The pipes are polled between those two, however late.
    return true;
  };
}

/** Over ACP a refusal ends the turn, and the model hears no reason. An interrupt still ends it, by its signal. */
function goOnAfterRefusals({ around }) {
  around(SESSION, "Session", "runTool", async (run, signal, promptId, call, stopTheTurn, ...more) => {
    const onRefusal = () => signal.aborted && stopTheTurn?.();
    const result = await toolCall.run(call, run, signal, promptId, call, onRefusal, ...more);
    return signal.aborted ? result : { ...result, stopAfterPermissionCancel: false };
  });
  around("cli/src/acp-integration/session/SubAgentTracker.ts", "SubAgentTracker", "setup", function (setup, ...args) {
    this.onPermissionCancel = undefined;
    return setup(...args);
  });
}

/** A server's reply can cross the cancel of its call. The CLI takes that for a broken server, and drops its tools. */
function keepServersAfterInterrupts({ around }) {
  around("core/src/tools/mcp-client.ts", "McpClient", "connect", async function (connect, ...args) {
    await connect(...args);
    const { onerror } = this.client;
    this.client.onerror = (error) => /^Received a response for an unknown message ID/.test(error?.message) || onerror(error);
  });
}
