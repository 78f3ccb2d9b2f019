// Tells the library, as notifications among the ACP frames, what Qwen Code knows and ACP leaves out: how each model call
// ended and what it used, retries, compactions, and which text is the CLI's own. `qwen-preload.cjs` loads it.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const { setImmediate: flushed } = require("node:timers/promises");

const ACP_AGENT = "cli/src/acp-integration/acpAgent.ts";
const SESSION = "cli/src/acp-integration/session/Session.ts";
const CHAT = "core/src/core/llm-chat.ts";
const RETRY = "core/src/utils/retry.ts";

const MOST_ATTEMPTS = 5;
const LONGEST_WAIT = 60; // Seconds. A longer one is a usage limit, which the caller should hear of.
const USED_UP = ["insufficient_quota", "usage_limit_reached", "billing_error"];
const COMPRESSED = 1;

let agent;
let retryAfter; // The CLI's own reader of that header.
const summary = new AsyncLocalStorage();
const filters = []; // Each is given an update, and returns the one to send, if any.

const tell = (kind, params = {}) => void agent?.connection.extNotification(`activecli/${kind}`, params).catch(() => {});
const isMessage = ({ type, subtype }) => type !== "system" || ["chat_compression", "slash_command"].includes(subtype);
const sessionConfig = () => agent.getActiveSessions()[0].getConfig();

module.exports = (tools) => {
  watchSession(tools);
  watchUpdates(tools);
  watchModelCalls(tools);
  boundRetries(tools);
  return { tell, onUpdate: (filter) => filters.push(filter) };
};

function watchSession({ around }) {
  around(ACP_AGENT, "QwenAgent", "initialize", function (initialize, params) {
    agent = this;
    return initialize(params);
  });
  for (const name of ["newSession", "loadSession", "unstable_resumeSession"]) {
    around(ACP_AGENT, "QwenAgent", name, async (open, params) => {
      const opened = await open(params);
      const config = sessionConfig();
      await config.waitForMcpReady(); // Else the first prompt goes without their tools.
      await agent.getActiveSessions()[0].sendAvailableCommandsUpdate(); // Else the list comes some time later.
      const { model, modalities, authType } = config.getContentGeneratorConfig();
      const images = Boolean(modalities?.image || config.getDefaultVisionBridgeModel?.());
      tell("opened", { model, images, servers: servers(config) });
      // Its own ids, such as `$runtime|openai|name(openai)`, are none that `--model` takes.
      const listed = config.getAllConfiguredModels().filter((one) => one.authType === authType);
      const availableModels = listed.map(({ id, label, description }) => ({ modelId: id, name: label, description }));
      return { ...opened, configOptions: [], models: { currentModelId: model, availableModels } };
    });
  }
  around(ACP_AGENT, "QwenAgent", "extMethod", (call, method, params) =>
    method === "activecli/servers" ? { servers: servers(sessionConfig()) } : call(method, params),
  );
  around(ACP_AGENT, "QwenAgent", "prompt", async (prompt, params) => {
    try {
      return await prompt(params);
    } finally {
      const recorder = sessionConfig().getChatRecordingService();
      await recorder?.flush().catch(() => {});
      await flushed();
      tell("stored", { id: recorder?.activeBranchRecords.findLast(isMessage)?.uuid });
    }
  });
}

function servers(config) {
  const failed = config.getFailedMcpServerNames();
  const isOff = (name) => config.isMcpServerDisabled(name) || config.isMcpServerPendingApproval(name);
  const status = (name) => (isOff(name) ? "disabled" : failed.includes(name) ? "failed" : "connected");
  return Object.fromEntries(Object.keys(config.getMcpServers() ?? {}).map((name) => [name, status(name)]));
}

function watchUpdates({ around }) {
  let isModels = false;
  around("cli/src/acp-integration/session/emitters/MessageEmitter.ts", "MessageEmitter", "emitMessage", (emit, ...args) => {
    isModels = true;
    try {
      return emit(...args);
    } finally {
      isModels = false;
    }
  });
  around(SESSION, "Session", "sendUpdate", async function (send, update) {
    if (update.sessionUpdate === "usage_update") return; // It sends one only at times. `called` has the same.
    if (update.sessionUpdate === "agent_message_chunk" && !isModels) {
      if (!update.content.text) return;
      if (update._meta?.source !== "slash_command") return tell("notice", { text: update.content.text });
    }
    const filtered = filters.reduce((current, filter) => current && filter(current, this), update);
    if (filtered) await send(filtered);
  });
}

function described(error) {
  const cause = error?.status ? error : (error?.cause?.status && error.cause) || error;
  const wait = retryAfter(cause);
  return {
    status: cause?.status,
    code: [cause?.code, cause?.type].find((name) => USED_UP.includes(name)) ?? cause?.code ?? cause?.type,
    message: [...new Set([error?.message, error?.cause?.message].filter(Boolean))].join(": "),
    retryAfter: wait === null ? undefined : wait / 1000,
  };
}

function watchModelCalls({ around }) {
  function begin(request, promptId) {
    const role = summary.getStore() ? "summary" : /########\d+$/.test(promptId) ? "main" : "other";
    tell("calling", { role });
    return { role, model: request.model };
  }

  function note(call, response) {
    const candidate = response.candidates?.[0];
    call.usage = response.usageMetadata ?? call.usage;
    call.finishReason = candidate?.finishReason ?? call.finishReason;
    call.wantsTools ||= candidate?.content?.parts?.some((part) => part.functionCall);
    return response;
  }

  async function end(call, error) {
    await flushed();
    const window = call.role === "main" ? sessionConfig().getContentGeneratorConfig().contextWindowSize : undefined;
    tell("called", { ...call, window, error: error && described(error) });
  }

  async function* follow(call, stream) {
    let failure;
    try {
      for await (const response of stream) yield note(call, response);
    } catch (error) {
      throw (failure = error);
    } finally {
      await end(call, failure);
    }
  }

  // Each call of a model passes through these two.
  const file = "core/src/core/loggingContentGenerator/loggingContentGenerator.ts";
  for (const name of ["generateContent", "generateContentStream"]) {
    const watched = async (generate, request, promptId) => {
      const call = begin(request, promptId);
      const reply = await generate(request, promptId).catch(async (error) => {
        await end(call, error);
        throw error;
      });
      if (name === "generateContentStream") return follow(call, reply);
      note(call, reply);
      await end(call);
      return reply;
    };
    around(file, "LoggingContentGenerator", name, watched, { late: true });
  }

  around(CHAT, "LlmChat", "sendMessageStream", async function (send, ...args) {
    const isMain = this === sessionConfig().getLlmClient().getChat();
    if (isMain) tell("sending");
    const stream = await send(...args);
    if (!isMain) return stream;
    return (async function* () {
      for await (const event of stream) {
        if (event.type === "retry" || event.type === "model_fallback") {
          await flushed();
          tell("redoing", { continues: Boolean(event.isContinuation) });
        }
        yield event;
      }
    })();
  });

  around("core/src/services/chatCompressionService.ts", "ChatCompressionService", "compress", async (compress, ...args) => {
    let result;
    try {
      return (result = await summary.run(true, compress, ...args));
    } finally {
      tell("compressed", { done: result?.info.compressionStatus === COMPRESSED });
    }
  });
}

/** It has three loops inside one another, which retry a 429 in silence for hours. One is left, and each wait is told. */
function boundRetries({ piece, wrap }) {
  piece("core/src/utils/retryPolicy.ts", "getRetryAfterDelayMs", (read) => void (retryAfter = read));
  wrap("core/src/core/contentGenerator.ts", "createContentGenerator", (create, settings, ...more) => {
    settings.maxRetries = 0;
    return create(settings, ...more);
  });
  // It would join the start of a reply that broke off to whatever the model says next.
  piece(CHAT, "STREAM_RETRY_CONFIG", (limits) => ({ ...limits, maxContinuationRetries: 0 }));
  wrap(RETRY, "hasRetryAfterStatus", () => true);
  wrap(RETRY, "retryWithBackoff", (retry, attempt, options = {}) =>
    retry(attempt, {
      ...options,
      maxAttempts: Math.min(options.maxAttempts ?? MOST_ATTEMPTS, MOST_ATTEMPTS),
      shouldRetryOnError(error) {
        const { status, code, retryAfter } = described(error);
        if (USED_UP.includes(code) || retryAfter > LONGEST_WAIT) return false;
        return options.shouldRetryOnError?.(error) ?? (status === 429 || status >= 500);
      },
      onRetry(info) {
        tell("retry", { attempt: info.attempt, delay: info.delayMs / 1000, error: described(info.error) });
        options.onRetry?.(info);
      },
    }),
  );
}
