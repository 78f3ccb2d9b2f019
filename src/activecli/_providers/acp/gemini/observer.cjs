// Node loads this into Gemini CLI. It tells the library, as notifications among the ACP frames, what the CLI knows and
// ACP leaves out: how each model call ended, what it used, and why a turn stopped. It also runs the user's tool hooks,
// which the CLI skips over ACP, and keeps the CLI from losing parts of a stored session. It opens no connection, and
// reads no file but one that the CLI is about to replace.
"use strict";

const TOOL_SERVER = "activecli";
const LONGEST_TIMER = 2 ** 31 - 1; // Milliseconds.
const LARGEST_FILE = 16 << 20; // Bytes.
const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true });
const OUTCOMES = ["invalid_stream", "agent_execution_stopped", "agent_execution_blocked", "chat_compressed"];

const fs = require("node:fs");

const write = process.stdout.write.bind(process.stdout);
const tell = (kind, params = {}) => write(`${JSON.stringify({ jsonrpc: "2.0", method: `activecli/${kind}`, params })}\n`);

let redoing = false; // Whether the CLI itself has written what the main agent is being sent.

/** Replaces a method with `replacement`, whose first argument calls the original. */
function around(owner, name, replacement) {
  const original = owner[name];
  if (typeof original !== "function") throw new Error(`it has no method ${name}`);
  owner[name] = function (...args) {
    return replacement.call(this, (...given) => original.apply(this, given), ...args);
  };
}

// The CLI's core is a module whose name differs in each build. It shows itself by taking over `process.stdout.write`,
// early in the start-up. A launcher in front of the CLI never does, and passes NODE_OPTIONS on.
let stdoutWrite = process.stdout.write;
let found = false;
Object.defineProperty(process.stdout, "write", {
  configurable: true,
  get: () => stdoutWrite,
  set(replacement) {
    stdoutWrite = replacement;
    const url = found ? null : /file:\/\/\S+?\.m?js(?=:\d+)/.exec(new Error().stack);
    if (url) import(url[0]).then(attach).catch((error) => tell("unobserved", { reason: error.message }));
  },
});

function attach(core) {
  if (found || !core.GeminiClient) return;
  found = true;
  const options = process.env.NODE_OPTIONS.replace(/ ?--require "(?:[^"\\]|\\.)*observer\.cjs"/, "");
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;
  watchModelCalls(core);
  watchTurns(core, runToolHooks(core));
  watchMcpServers(core);
  watchTools(core);
  watchSession(core);
  around(core.coreEvents, "emitFeedback", (emit, severity, message, ...more) => {
    if (severity !== "info") tell("warning", { message });
    return emit(severity, message, ...more);
  });
  around(core.coreEvents, "emitRetryAttempt", (emit, retry) => {
    tell("retry", { attempt: retry.attempt, delay: retry.delayMs / 1000, reason: retry.error, role: retry.role });
    return emit(retry);
  });
  tell("observing");
}

/** Each call of a model passes through here, with its role: the main agent's, a subagent's, routing or compaction. */
function watchModelCalls(core) {
  function begin(request, role) {
    tell("calling", { role, model: request.model });
    return { role, model: request.model };
  }

  function note(call, response) {
    const candidate = response.candidates?.[0];
    call.model = response.modelVersion || call.model;
    call.usage = response.usageMetadata ?? call.usage;
    call.finishReason = candidate?.finishReason ?? call.finishReason;
    call.blockReason = response.promptFeedback?.blockReason ?? call.blockReason;
    call.explanation = candidate?.finishMessage ?? response.promptFeedback?.blockReasonMessage ?? call.explanation;
    call.wantsTools ||= candidate?.content?.parts?.some((part) => part.functionCall);
  }

  function fail(call, error, inStream) {
    const parsed = core.parseGoogleApiError(error);
    call.error = {
      status: core.getErrorStatus(error) ?? parsed?.code,
      message: parsed?.message ?? [error?.message, error?.cause?.message].filter(Boolean).join(": "),
      details: parsed?.details,
      network: inStream || core.isRetryableError(error, true),
    };
    return error;
  }

  async function* follow(call, stream) {
    try {
      for await (const response of stream) {
        note(call, response);
        yield response;
      }
    } catch (error) {
      throw fail(call, error, true);
    } finally {
      tell("called", call);
    }
  }

  const generator = core.LoggingContentGenerator.prototype;
  around(generator, "generateContent", async (generate, request, promptId, role) => {
    const call = begin(request, role);
    try {
      const response = await generate(request, promptId, role);
      note(call, response);
      if (role === "utility_compressor") call.text = core.getResponseText(response);
      return response;
    } catch (error) {
      throw fail(call, error, false);
    } finally {
      tell("called", call);
    }
  });
  around(generator, "generateContentStream", async (generate, request, promptId, role) => {
    const call = begin(request, role);
    try {
      return follow(call, await generate(request, promptId, role));
    } catch (error) {
      fail(call, error, false);
      tell("called", call);
      throw error;
    }
  });
}

/** The main agent's loop. It calls itself to have a reply done again. */
function watchTurns(core, guard) {
  const seen = new WeakSet();
  const depths = new Map();
  let stoppedPrompt;
  around(core.GeminiClient.prototype, "sendMessageStream", async function* (send, parts, signal, promptId, ...more) {
    if (promptId === stoppedPrompt) return void this.getChat().addHistory({ role: "user", parts });
    const stop = (reason) => {
      stoppedPrompt = promptId;
      tell("agent_execution_stopped", { reason });
    };
    const depth = depths.get(promptId) ?? 0;
    tell(depth ? "redoing" : "sending");
    depths.set(promptId, depth + 1);
    redoing = depth > 0;
    try {
      for await (const event of send(parts, signal, promptId, ...more)) {
        if (event.type !== "content" && !seen.has(event)) {
          seen.add(event);
          if (OUTCOMES.includes(event.type)) tell(event.type, event.value);
          if (event.type === "tool_call_request") {
            guard({ ...event.value, config: this.config, stop, isStopped: () => promptId === stoppedPrompt });
          }
        }
        yield event;
      }
    } finally {
      if (depth) depths.set(promptId, depth);
      else depths.delete(promptId);
    }
  });
}

/** Returns a function that has one tool call of the main agent run between its hooks. A subagent's already does. */
function runToolHooks(core) {
  // In a folder that it does not trust, the CLI drops the user's own hooks too. The project's are not among these.
  around(core.HookRegistry.prototype, "processHooksFromConfig", function (load) {
    load();
    const guards = this.config.getHooks()?.BeforeTool;
    if (guards && !this.config.isTrustedFolder()) this.processHooksConfiguration({ BeforeTool: guards }, "user");
  });

  const requests = new WeakMap(); // By the object that holds the call's arguments.
  const wrapped = new WeakSet();
  around(core.ToolRegistry.prototype, "getTool", (getTool, ...args) => {
    const tool = getTool(...args);
    if (tool && !wrapped.has(tool)) {
      wrapped.add(tool);
      around(tool, "build", (build, input) => {
        const request = requests.get(input);
        return request ? hooked(build(input), build, request) : build(input);
      });
    }
    return tool;
  });
  return (request) => {
    const hooks = request.config.getHookSystem()?.getAllHooks() ?? [];
    if (hooks.some((hook) => ["BeforeTool", "AfterTool"].includes(hook.eventName))) requests.set(request.args, request);
  };
}

/** A tool's invocation that obeys the hooks as the CLI's scheduler does in a terminal. */
function hooked(invocation, build, { callId, name, config, stop, isStopped }) {
  const hooks = config.getHookSystem();
  const server = invocation.serverName && config.getMcpClientManager()?.getMcpServers()[invocation.serverName];
  const mcp = server && {
    server_name: invocation.serverName,
    tool_name: invocation.serverToolName,
    command: server.command,
    args: server.args,
    cwd: server.cwd,
    url: server.url ?? server.httpUrl,
  };

  function obey(output, blocked) {
    if (output?.shouldStopExecution()) {
      stop(output.getEffectiveReason());
      throw new Error(`Agent execution stopped by hook: ${output.getEffectiveReason()}`);
    }
    if (output?.getBlockingError().blocked) throw new Error(`${blocked}: ${output.getEffectiveReason()}`);
  }

  // The CLI takes these before the hook has run and sends them after, so they are read only when they are sent.
  const late = (read) => ({ toJSON: read });
  const own = {
    getDisplayTitle: () => late(() => invocation.getDisplayTitle?.() ?? invocation.getDescription()),
    getExplanation: () => invocation.getExplanation?.() && late(() => invocation.getExplanation()),
    async shouldConfirmExecute(signal) {
      if (isStopped()) throw new Error("Agent execution stopped by hook.");
      const output = await hooks.fireBeforeToolEvent(name, { ...invocation.params }, mcp);
      try {
        obey(output, "Tool execution blocked");
      } catch (error) {
        tell("hook_blocked", { callId, title: own.getDisplayTitle() });
        throw error;
      }
      const changed = output?.getModifiedToolInput?.();
      if (changed) invocation = build({ ...invocation.params, ...changed });
      const question = await invocation.shouldConfirmExecute(signal); // It throws if a rule denies the call.
      if (!output?.isAskDecision()) return question;
      tell("hook_asks", { callId });
      const forced = question || (await invocation.shouldConfirmExecute(signal, "ask_user"));
      if (!forced) throw new Error("Tool execution blocked: a hook wants it confirmed, and it cannot be.");
      return forced;
    },
    async execute(options) {
      const result = await invocation.execute(options);
      const { llmContent, returnDisplay, error } = result;
      const output = await hooks.fireAfterToolEvent(name, invocation.params, { llmContent, returnDisplay, error }, mcp);
      obey(output, "Tool result blocked");
      const context = output?.getAdditionalContext();
      if (!context) return result;
      const text = `\n\n<hook_context>${context}</hook_context>`;
      const isText = typeof (llmContent ?? "") === "string";
      return { ...result, llmContent: isText ? (llmContent ?? "") + text : [llmContent, { text }].flat() };
    },
  };
  const forward = (key) => (typeof invocation[key] === "function" ? invocation[key].bind(invocation) : invocation[key]);
  return new Proxy(invocation, { get: (_, key) => (Object.hasOwn(own, key) ? own[key] : forward(key)) });
}

/** ACP shows an edit that is not asked about only afterwards, without its line endings, and never the to-do list. */
function watchTools(core) {
  around(core.StandardFileSystemService.prototype, "writeTextFile", (writeFile, path, after) => {
    try {
      const found = fs.statSync(path, { throwIfNoEntry: false });
      if (!found || (found.isFile() && found.size <= LARGEST_FILE)) {
        tell("writing", { path, before: found ? UTF8.decode(fs.readFileSync(path)) : null, after });
      }
    } catch {} // The edit then has no diff.
    return writeFile(path, after);
  });
  around(core.WriteTodosTool.prototype, "createInvocation", (create, ...args) => {
    const invocation = create(...args);
    around(invocation, "execute", async (execute, ...options) => {
      const result = await execute(...options);
      tell("todos", result.returnDisplay);
      return result;
    });
    return invocation;
  });
}

/** Tells where the stored session ends, and keeps it whole. */
function watchSession(core) {
  const recorder = core.ChatRecordingService.prototype;
  let last = null;
  function tellEnd(service) {
    if (service.kind === "subagent" || !service.conversationFile) return;
    const hasTurn = service.messageOrder.some((id) => service.messageMetaMap.get(id)?.isResumable);
    const id = hasTurn ? service.messageOrder.at(-1) : null;
    if (id !== last) tell("stored", { id: (last = id) });
  }
  // A new session's file is first written with a message, so that a process that is never asked leaves none.
  const isUnwritten = (service) => service.conversationFile && !fs.existsSync(service.conversationFile);
  around(recorder, "appendRecord", function (append, record) {
    if (this.kind === "subagent" || this.getIsResumedSession() || !isUnwritten(this)) append(record);
  });
  around(recorder, "pushMessage", function (push, message) {
    if (redoing && message.type === "user") message.continues = true;
    // The file may also have been deleted: each start of the CLI removes the project's sessions that have no turn yet.
    if (this.cachedConversation && isUnwritten(this)) this.rewriteConversationFile(this.cachedConversation);
    push(message);
    tellEnd(this);
  });
  around(recorder, "updateMessagesFromHistory", function (update, history) {
    update(history);
    tellEnd(this);
  });
  // On loading, the CLI takes a prompt that begins with `?` or `/` for a command of its screen, and drops it.
  around(core.GeminiClient.prototype, "resumeChat", (resume, history, stored) => {
    const messages = stored?.conversation?.messages ?? [];
    const loaded = new Set(history.map((turn) => turn.id));
    const lost = new Map(); // By the id of the reply.
    messages.forEach(({ id, type, content }, at) => {
      const parts = [content].flat().map((part) => (typeof part === "string" ? { text: part } : part));
      if (type === "user" && !loaded.has(id) && /^\s*[?/]/.test(parts[0]?.text) && messages[at + 1]?.type === "gemini") {
        lost.set(messages[at + 1].id, { id, content: { role: "user", parts } });
      }
    });
    const whole = history.flatMap((turn) => (lost.has(turn.id) ? [lost.get(turn.id), turn] : [turn]));
    return resume(whole, stored);
  });
}

function watchMcpServers(core) {
  // ACP has no field for a server's time limit, which is ten minutes. The library limits a Python tool itself.
  around(core.Config.prototype, "getMcpServers", (getServers) => {
    const servers = getServers();
    if (servers?.[TOOL_SERVER]) servers[TOOL_SERVER].timeout = LONGEST_TIMER;
    return servers;
  });
  let told = false;
  around(core.Config.prototype, "waitForMcpInit", async function (wait) {
    await wait();
    const manager = this.getMcpClientManager();
    if (told || !manager) return;
    told = true;
    const names = Object.keys(manager.getMcpServers());
    const statuses = Object.fromEntries(names.map((name) => [name, manager.getClient(name)?.getStatus() ?? null]));
    tell("mcp_servers", { statuses, complaints: [...(manager.shownDiagnostics?.keys() ?? [])] });
  });
}
