// Holds Qwen Code to the project's trust, to the mode and to the user's rules, and keeps its work within a turn.
// `qwen-preload.cjs` loads it.
"use strict";

const { AsyncLocalStorage } = require("node:async_hooks");
const path = require("node:path");

const TOOL_SERVER = "activecli";
const SETTINGS = "cli/src/config/settings.ts";
const AGENT = "core/src/tools/agent/agent.ts";

// They start turns that nobody asked for, move the session to another folder or mode, or publish files.
const WITHHELD_TOOLS = [
  ...["monitor", "loop_wakeup", "create_sub_session", "send_message", "list_agents", "propose_goal", "workflow"],
  ...["enter_worktree", "exit_worktree", "enter_plan_mode", "artifact"],
];
// They do the same, or rewrite the user's settings or the CLI itself.
const WITHHELD_COMMANDS = ["clear", "goal", "loop", "model", "update"];
const EDITORS = ["edit", "write_file", "notebook_edit"];
const FIT_FOR_A_PLAN = [
  ...["read_file", "grep_search", "glob", "list_directory", "web_fetch", "web_search"],
  ...["ask_user_question", "exit_plan_mode", "agent"],
];
// Each of these calls the model before or after a turn, or starts one.
const OUTSIDE_A_TURN = {
  ui: { enableFollowupSuggestions: false },
  memory: { enableManagedAutoMemory: false, enableManagedAutoDream: false, enableAutoSkill: false },
  experimental: { cron: false, agentTeam: false, emitToolUseSummaries: false },
};
// A pipeline of programs that show no file but those that they name, with no word that a shell would expand.
const NAMES_ITS_FILES = /^\s*(?:(?:cat|echo|head|ls|pwd|stat|tail|wc)(?: +[\w./,:@%+-]+)* *(?:(?:\|\|?|&&|;) *|$))+$/;

module.exports = (tools) => {
  keepSettings(tools);
  keepTrust(tools);
  keepMode(tools);
  keepWithinTurns(tools);
};

function keepSettings({ wanted, wrap, stop }) {
  wrap(SETTINGS, "mergeSettings", (merge, ...layers) => {
    const merged = merge(...layers);
    const set = (section, values) => (merged[section] = { ...merged[section], ...values });
    const add = (section, key, more = []) => set(section, { [key]: [...(merged[section]?.[key] ?? []), ...more] });
    for (const [section, values] of Object.entries(OUTSIDE_A_TURN)) set(section, values);
    for (const [name, rules] of Object.entries(wanted.restrictions)) add(...name.split("."), rules);
    add("tools", "disabled", WITHHELD_TOOLS);
    add("slashCommands", "disabled", WITHHELD_COMMANDS);
    add("tools", "visible", wanted.tools.map((name) => `mcp__${TOOL_SERVER}__${name}`));
    // Its own default is `auto`, which edits unasked.
    set("tools", { approvalMode: wanted.projectMode ?? merged.tools.approvalMode ?? "default" });
    if (wanted.projectTools && !merged.tools.core?.length) set("tools", { core: wanted.projectTools });
    if (wanted.projectSandbox) set("tools", { sandbox: merged.tools.sandbox || true });
    // In a terminal of its own a command's lines are wrapped, and it may wait for a key that nobody presses.
    set("tools", { shell: { ...merged.tools.shell, enableInteractiveShell: false } });
    if (wanted.todos) set("tools", { todoWrite: { enabled: true } });
    if (wanted.distrusted) merged.mcpServers = {}; // In such a folder the CLI starts none of the user's either.
    if (!wanted.trusted) set("security", { folderTrust: { enabled: true } });
    return merged;
  });
  // It rewrites each settings file that has no version, the project's too, merely to read it.
  if (wanted.session) wrap("cli/src/utils/jsonc-editor.ts", "updateSettingsFilePreservingFormat", () => true);
  wrap("cli/src/config/sandboxConfig.ts", "loadSandboxConfig", (load, settings, argv) => {
    const chosen = process.env.QWEN_SANDBOX?.trim().toLowerCase() || (argv.sandbox ?? settings.tools?.sandbox);
    if (process.env.SANDBOX || !chosen || ["0", "false"].includes(chosen)) return load(settings, argv);
    stop(
      "unsupported",
      "Qwen Code is set to run in a sandbox of its own (tools.sandbox, QWEN_SANDBOX or --sandbox), where it cannot be " +
        "held to a mode. Pass Qwen(env={'QWEN_SANDBOX': 'false'}), and confine it with place=Sandbox().",
    );
  });
}

function keepTrust({ wanted, wrap, around }) {
  // Folder trust is off by default, and every folder is then trusted.
  wrap("cli/src/config/trustedFolders.ts", "isWorkspaceTrusted", (decide, settings, record, folder) => {
    const isAnother = folder && path.resolve(folder) !== process.cwd();
    return wanted.trusted && isAnother ? decide(settings, record, folder) : { isTrusted: wanted.trusted };
  });
  if (wanted.approvesServers) {
    around("cli/src/config/mcpApprovals.ts", "LoadedMcpApprovals", "getState", (get, ...args) =>
      get(...args) === "rejected" ? "rejected" : "approved",
    );
  }
  if (wanted.gitRunsCode) wrap("core/src/utils/gitUtils.ts", "getRecentGitStatus", () => null);
  if (wanted.trusted) return;

  // It loads these whatever the trust.
  wrap(SETTINGS, "loadSettings", (load, folder, given = true) => {
    const options = typeof given === "object" ? given : { consumeCorruptionEnvVars: given };
    return load(folder, { ...options, skipWorkspaceSettings: true, workspaceTrusted: false });
  });
  wrap("cli/src/config/mcpJson.ts", "loadProjectMcpServers", () => ({ servers: {}, errors: [] }));
  const notTheProjects = async (list, level) => (level === "project" ? [] : list(level));
  around("core/src/subagents/subagent-manager.ts", "SubagentManager", "listSubagentsAtLevel", notTheProjects);
  around("core/src/skills/skill-manager.ts", "SkillManager", "listSkillsAtLevel", notTheProjects);
  function commandFolders(list) {
    const theirs = path.join(this.projectRoot, ".qwen", "commands");
    return list().filter((folder, index) => index === 0 || folder.path !== theirs); // The first is the user's.
  }
  around("cli/src/services/FileCommandLoader.ts", "FileCommandLoader", "getCommandDirectories", commandFolders);

  // It drops these without trust, though they are the user's own or only text.
  const lent = new AsyncLocalStorage();
  around("core/src/config/config.ts", "Config", "isTrustedFolder", () => lent.getStore() === true);
  for (const name of ["discoverAllMcpTools", "discoverAllMcpToolsIncremental", "discoverMcpToolsForServer"]) {
    around("core/src/tools/mcp-client-manager.ts", "McpClientManager", name, (discover, ...args) =>
      lent.run(true, discover, ...args),
    );
  }
  wrap("core/src/memory/memoryDiscovery.ts", "loadServerHierarchicalMemory", (load, ...args) =>
    load(...args.with(4, wanted.notes)),
  );
  wrap("cli/src/config/config.ts", "loadCliConfig", async (load, settings, argv, ...more) => {
    const config = await load(settings, argv, ...more);
    const own = argv.approvalMode ?? (argv.yolo ? "yolo" : settings.tools?.approvalMode);
    if (!wanted.distrusted && ["auto-edit", "auto", "yolo"].includes(own)) config.approvalMode = own;
    return config;
  });
}

function keepMode({ wanted, wrap, around }) {
  const hidesFiles = (config) => config.getPermissionManager()?.hasDenyOrAskRuleForTool("read_file");

  // Every call of a tool passes through here, a subagent's too.
  wrap("core/src/core/permissionFlow.ts", "evaluatePermissionFlow", async (evaluate, config, call, name, ...more) => {
    if (EDITORS.includes(name)) call.getDefaultPermission = async () => "ask"; // It would write its memory unasked.
    const flow = await evaluate(config, call, name, ...more);
    const { command } = flow.pmCtx;
    const isFree = flow.defaultPermission === "allow";
    if (flow.finalPermission === "deny") return flow;
    if (call.serverName === TOOL_SERVER && wanted.tools.length && !flow.pmForcedAsk) {
      return { ...flow, finalPermission: "allow" };
    }
    const changesNothing = isFree || (FIT_FOR_A_PLAN.includes(name) && !call.params.isolation);
    if (config.getApprovalMode() === "plan" && !changesNothing) {
      // An allow rule or a hook would let it through.
      const denyMessage = "The plan mode is active, so this is refused. Present your plan with exit_plan_mode.";
      return { ...flow, finalPermission: "deny", denyMessage };
    }
    if (name === "run_shell_command" && isFree) {
      // It holds the rules about reading against a command's words, which say nothing of `grep -r` or `cat *`.
      if (hidesFiles(config) && !NAMES_ITS_FILES.test(command)) {
        return { ...flow, finalPermission: "ask", pmForcedAsk: true, requiresUserInteraction: true };
      }
      const runsGit = /\bgit\b/.test(command.replace(/["'\\]/g, ""));
      if (wanted.gitRunsCode && runsGit) return { ...flow, finalPermission: "ask" };
    }
    // In its own `auto-edit` and `yolo` it would pass over an ask rule.
    const isLoose = ["auto-edit", "yolo"].includes(config.getApprovalMode());
    return flow.pmForcedAsk && isLoose ? { ...flow, requiresUserInteraction: true } : flow;
  });

  // Its search tools hold those rules against the folder, and not against the files in it.
  const mayRead = (config, filePath) => {
    const decision = config.getPermissionManager().evaluateSingle({ toolName: "read_file", filePath });
    return decision !== "deny" && decision !== "ask";
  };
  async function ripgrep(search, options) {
    const found = await search(options);
    if (!hidesFiles(this.config)) return found;
    const isShown = (line) => {
      const file = /^\{"type":"match","data":\{"path":\{"text":("(?:[^"\\]|\\.)*")/.exec(line);
      return file && mayRead(this.config, path.resolve(options.paths[0], JSON.parse(file[1])));
    };
    return { ...found, stdout: found.stdout.split("\n").filter(isShown).join("\n") };
  }
  async function grep(search, options) {
    const found = await search(options);
    if (!hidesFiles(this.config)) return found;
    return found.filter((match) => mayRead(this.config, path.resolve(options.path, match.filePath)));
  }
  around("core/src/tools/ripGrep.ts", "GrepToolInvocation", "performRipgrepSearch", ripgrep, { late: true });
  around("core/src/tools/grep.ts", "GrepToolInvocation", "performGrepSearch", grep, { late: true });

  // In a trusted folder a subagent gets `auto-edit`, or whatever mode its definition names.
  wrap(AGENT, "resolveSubagentApprovalMode", (resolve, parent, own) =>
    resolve(parent, parent === "plan" ? undefined : own, false),
  );
  // Some subagents are other CLIs, such as Codex, which know nothing of the mode, the rules or the project's trust.
  const manager = ["core/src/subagents/subagent-manager.ts", "SubagentManager"];
  around(...manager, "listSubagents", async (list, ...args) => (await list(...args)).filter((one) => !one.executor));
  around(...manager, "createAgentHeadless", async (create, definition, ...more) => {
    if (definition.executor) throw new Error("Subagents that run another CLI are not available. Use another type.");
    return create(definition, ...more);
  });
  // It would attach the images that a prompt names after an `@`.
  wrap("cli/src/ui/hooks/atCommandProcessor.ts", "extractAtPathCommands", () => []);
}

function keepWithinTurns({ wrap, around }) {
  // By default a subagent runs in the background, and its end starts a turn.
  around(AGENT, "AgentTool", "createInvocation", (create, params) => {
    if (params.subagent_type?.toLowerCase() === "fork") throw new Error("Forks are not available. Use another type.");
    return create({ ...params, run_in_background: false });
  });
  around("core/src/services/backgroundShellRegistry.ts", "BackgroundShellRegistry", "setNotificationCallback", () => {});
  around("core/src/services/chatRecordingService.ts", "ChatRecordingService", "maybeTriggerAutoTitle", () => {});
  // A session that is resumed would go back to the model that it had, whatever `--model` says.
  wrap("cli/src/acp-integration/session-model-persistence.ts", "applyRestoredSessionModel", async () => {});
  // A session may be resumed in another folder than the one in which it began.
  around("core/src/services/sessionService.ts", "SessionService", "sessionBelongsToCurrentProject", async () => true);
}
