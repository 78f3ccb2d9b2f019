// Copilot CLI takes this folder for its own package, by COPILOT_CLI_DIST_DIR, and so runs this file first. It adds the
// library's options to those with which the ACP server opens sessions, and then loads the real package unchanged.
// They are options of Copilot's SDK, for which its command line has no flags.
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

const dlopen = process.dlopen;
process.dlopen = function (module, ...more) {
  dlopen.call(this, module, ...more);
  const serve = module.exports.acpServe;
  if (typeof serve !== "function") return;
  module.exports.acpServe = (given, ...rest) => {
    if (given.bootOptions?.acpPermissions) fs.writeSync(1, '{"jsonrpc":"2.0","method":"activecli/held"}\n');
    return serve({ ...given, bootOptions: { ...given.bootOptions, ...options } }, ...rest);
  };
};

env.COPILOT_CLI_RESOLVED_DIST_DIR = ownPackage();
import(url.pathToFileURL(path.join(env.COPILOT_CLI_RESOLVED_DIST_DIR, "index.js")).href);
