// Node loads this into Qwen Code. As the CLI's modules load, it hands named functions and classes of theirs to the
// scripts beside it, which wrap them. The CLI's files stay as they are.
//
// It fails closed. The library passes a flag that only this script understands, so a CLI without the script stops
// before it reads any settings. A CLI that lacks one of the named pieces stops before it answers the handshake.
"use strict";

const fs = require("node:fs");
const { registerHooks } = require("node:module");
const path = require("node:path");

const FLAG = "--activecli-preloaded";
const HOOK = "activecli.qwen";

function stop(kind, words) {
  if (kind === "unfit" && process.argv.slice(2).join() === "--version") { // It tells whether the release is too old.
    fs.writeSync(1, `${require(path.join(fs.realpathSync(process.argv[1]), "../package.json")).version}\n`);
    process.exit(0);
  }
  fs.writeSync(2, `activecli ${kind}: ${words}\n`);
  process.exit(1);
}

if (!registerHooks) {
  stop(
    "node",
    `Qwen Code needs Node 22.15 or newer, and \`node\` is ${process.versions.node}. Upgrade Node, and then run ` +
      "`npm install -g @qwen-code/qwen-code@latest`: under an old Node, npm installs an old Qwen Code.",
  );
}

const wanted = JSON.parse(fs.readFileSync(process.env.ACTIVECLI_QWEN, "utf8"));
const pieces = new Map(); // By the CLI's source file and a name in it.

/** Has `change` called with a piece. What it returns, if anything, replaces the piece. A `late` one loads on demand. */
function piece(file, name, change, { late = false } = {}) {
  const key = `${file} ${name}`;
  if (!pieces.has(key)) pieces.set(key, { name, late, changes: [], seen: false });
  pieces.get(key).changes.push(change);
}

/** Replaces a function with `replacement`, whose first argument is the original. */
function wrap(file, name, replacement) {
  piece(file, name, (original) => (...args) => replacement(original, ...args));
}

/** The same for a method. */
function around(file, owner, name, replacement, options) {
  const change = ({ prototype }) => {
    const original = prototype[name];
    if (typeof original !== "function") stop("unfit", `it has no ${owner}.${name}`);
    prototype[name] = function (...args) {
      return replacement.call(this, (...given) => original.apply(this, given), ...args);
    };
  };
  piece(file, owner, change, options);
}

function requirePieces(isDue) {
  const missing = [...pieces].filter(([key, { late, seen }]) => !late && !seen && isDue(key)).map(([key]) => key);
  if (missing.length) stop("unfit", `it has no ${missing.slice(0, 3).join(", ")}`);
}

/** The commands that the CLI runs must not load this script. A launcher in front of the CLI has to pass it on. */
function leaveTheEnvironment() {
  const options = (process.env.NODE_OPTIONS ?? "").replace(/ ?--require "(?:[^"\\]|\\.)*qwen-preload\.cjs"/, "");
  if (options) process.env.NODE_OPTIONS = options;
  else delete process.env.NODE_OPTIONS;
  delete process.env.ACTIVECLI_QWEN;
}

wrap("cli/src/config/config.ts", "parseArguments", async (parse) => {
  requirePieces((key) => key.startsWith("cli/src/config/"));
  process.argv = process.argv.filter((word) => word !== FLAG);
  const argv = await parse();
  const instructions = [argv.appendSystemPrompt, wanted.instructions].filter(Boolean).join("\n\n");
  return { ...argv, appendSystemPrompt: instructions || undefined };
});

wrap("cli/src/config/settings.ts", "loadSettings", (load, ...args) => {
  leaveTheEnvironment();
  return load(...args);
});

wrap("cli/src/acp-integration/acpAgent.ts", "runAcpAgent", async (run, config, ...more) => {
  requirePieces(() => true);
  if (!wanted.loginOnly) return run(config, ...more);
  const method = config.getModelsConfig().getCurrentAuthType();
  const loggedIn = Boolean(method) && (await config.refreshAuth(method, true).then(() => true, () => false));
  fs.writeSync(1, `${JSON.stringify({ loggedIn, method })}\n`);
  process.exit(0);
});

const tools = { wanted, stop, piece, wrap, around };
const reports = require("./qwen-reports.cjs")(tools);
require("./qwen-guards.cjs")(tools);
require("./qwen-calls.cjs")({ ...tools, ...reports }); // Last, so that it sees what the guards have decided.

globalThis[Symbol.for(HOOK)] = (key, value) => {
  const found = pieces.get(key);
  found.seen = true;
  return found.changes.reduce((current, change) => change(current) ?? current, value);
};

// The bundle keeps each source file's name in a comment, and adds a number to a name that two files use.
const names = [...new Set([...pieces.values()].map(({ name }) => name))].join("|");
const DECLARATION = new RegExp(`\\n(?:(?:async )?function|var) ((${names})\\d*)(?:\\(| = )`, "g");
const HEADING = "\n// packages/";

registerHooks({
  load(url, context, next) {
    const loaded = next(url, context);
    if (loaded.format !== "module" || !/\/(chunks\/[^/]+|cli)\.js$/.test(url)) return loaded;
    const source = Buffer.from(loaded.source).toString();
    let added = "";
    for (const { 1: local, 2: name, index } of source.matchAll(DECLARATION)) {
      const start = source.lastIndexOf(HEADING, index) + HEADING.length;
      const key = `${source.slice(start, source.indexOf("\n", start))} ${name}`;
      if (pieces.has(key)) added += `\n${local} = globalThis[Symbol.for("${HOOK}")]("${key}", ${local});`;
    }
    return { ...loaded, source: source + added };
  },
});
