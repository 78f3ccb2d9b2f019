// Copilot CLI takes this folder for its own package, by COPILOT_CLI_DIST_DIR, and so runs this file first. It adds the
// library's options to those with which the ACP server opens sessions, and then loads the real package unchanged.
// They are options of Copilot's SDK, for which its command line has no flags. It also does two things for which ACP
// has no request: it reports the policy that governs a session, and stops the commands that would hold a turn open.
//
// It fails closed: the library opens no session until it has read the line that this writes.
// Node may take the file for either kind of module, so it has neither `require` nor `import` statements.
"use strict";

const [fs, os, path, url] = ["fs", "os", "path", "url"].map((name) => process.getBuiltinModule(name));
const { env } = process;

const options = JSON.parse(fs.readFileSync(env.ACTIVECLI_COPILOT, "utf8"));
delete env.ACTIVECLI_COPILOT;
delete env.COPILOT_CLI_DIST_DIR;

function cacheFolder() {
  const home = os.homedir();
  const usual = {
    darwin: path.join(home, "Library", "Caches"),
    win32: env.LOCALAPPDATA || path.join(home, ".cache"),
  }[process.platform];
  const caches = usual ?? (env.XDG_CACHE_HOME || path.join(home, ".cache"));
  return path.resolve(env.COPILOT_PKG_CACHE_HOME || env.COPILOT_CACHE_HOME || path.join(caches, "copilot"));
}

/** The package that the program carries, which it unpacks at its first run. */
function ownPackage() {
  const cache = cacheFolder();
  const find = () =>
    [process.platform, `${process.platform}musl`]
      .map((system) => path.join(cache, "pkg", `${system}-${process.arch}`, env.COPILOT_CLI_BINARY_VERSION))
      .find((folder) => [".extraction-complete", "index.js"].every((name) => fs.existsSync(path.join(folder, name))));
  if (!find()) {
    process.getBuiltinModule("child_process").spawnSync(process.execPath, ["--version"], {
      env: { ...env, COPILOT_SEA_EXTRACT_ONLY: "1", COPILOT_PKG_CACHE_HOME: cache },
      stdio: ["ignore", "ignore", "inherit"],
    });
  }
  if (find()) return find();
  fs.writeSync(2, `Copilot CLI could not unpack itself into ${cache}. Set COPILOT_CACHE_HOME to another folder.\n`);
  process.exit(1);
}

function tell(what, params) {
  fs.writeSync(1, JSON.stringify({ jsonrpc: "2.0", method: `activecli/${what}`, params }) + "\n");
}

/** The CLI answers a prompt only when its background commands have ended, which a server never does. So once the
 * agent and its subagents have finished, this stops them. A detached command holds no turn, and is left alone. */
async function stopLeftCommands(runtime, session) {
  const invoke = async (method, params) =>
    JSON.parse(await runtime.sessionInvokeJson(session, `session.tasks.${method}`, JSON.stringify(params))).result;
  let timer;
  async function sweep() {
    const { tasks } = await invoke("list", {});
    const delegated = tasks.some((task) => task.type === "agent" && task.status === "running");
    if (!timer || delegated || runtime.sessionScalarIsProcessing(session)) return;
    const left = tasks.filter((task) => task.attachmentMode === "attached" && ["running", "idle"].includes(task.status));
    await Promise.all(left.map(({ id }) => invoke("cancel", { id })));
  }
  const stream = runtime.sessionEventStreamOpen(session);
  for (let text; (text = await runtime.sessionEventStreamNext(stream)) !== null; ) {
    const { type, agentId } = JSON.parse(text);
    if (agentId || !["assistant.idle", "assistant.turn_start", "session.idle"].includes(type)) continue;
    timer = clearInterval(timer);
    if (type === "assistant.idle") timer = setInterval(() => sweep().catch(complain), 200).unref();
  }
  clearInterval(timer);
}

function complain(error) {
  fs.writeSync(2, `The commands that the agent left running could not be stopped: ${error}\n`);
  process.exit(1);
}

const dlopen = process.dlopen;
process.dlopen = function (module, ...more) {
  dlopen.call(this, module, ...more);
  const runtime = module.exports;
  const serve = runtime.acpServe;
  if (typeof serve !== "function") return;
  runtime.acpServe = (given, onOpening, ...rest) => {
    async function opening(step) {
      const outcome = await onOpening(step);
      if (step.action === "apply") {
        // The session exists and has its account. Nothing else is written until this returns.
        await runtime.sessionAwaitManagedSettingsApplied(step.sessionId);
        const policy = runtime.sessionManagedSettingsCurrentSnapshot(step.sessionId);
        stopLeftCommands(runtime, step.sessionId).catch(complain);
        tell("policy", policy ?? {});
      }
      return outcome;
    }
    if (given.bootOptions?.acpPermissions && onOpening) tell("held");
    return serve({ ...given, bootOptions: { ...given.bootOptions, ...options } }, opening, ...rest);
  };
};

env.COPILOT_CLI_RESOLVED_DIST_DIR = ownPackage();
import(url.pathToFileURL(path.join(env.COPILOT_CLI_RESOLVED_DIST_DIR, "index.js")).href);
