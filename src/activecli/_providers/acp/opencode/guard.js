// Runs inside OpenCode before its own code, through Bun's BUN_INSPECT_PRELOAD. It does what no setting of OpenCode's does.
// A plugin could do some of it, but OpenCode would then wait for an npm install at each start in a fresh home.

const childProcess = require("node:child_process")
const fs = require("node:fs")
const path = require("node:path")

const settings = JSON.parse(process.env.ACTIVECLI_OPENCODE_GUARD ?? "{}")

// OpenCode has two loaders of configuration. The second ignores OPENCODE_DISABLE_PROJECT_CONFIG, and imports a project's
// plugins. The search for skills ignores it too. All of them ask `access` whether a folder has these names.
function hideProject(root, ownFolders) {
  const hidden = new Set([".opencode", "opencode.json", "opencode.jsonc", ".claude", ".agents"])
  const notes = new Set(["AGENTS.md", "CLAUDE.md", "CONTEXT.md"])

  const leadsAstray = (file) => {
    try {
      const real = fs.realpathSync(file)
      const places = [root, fs.realpathSync(path.dirname(file))]
      const inside = places.some((place) => real.startsWith(path.join(place, path.sep)))
      const secret = /\.env(\.|$)|[\\/]\.git[\\/]/.test(real) && fs.lstatSync(file).isSymbolicLink()
      return !inside || secret || !fs.statSync(real).isFile()
    } catch {
      return true
    }
  }

  const access = fs.access
  fs.access = function (file, ...rest) {
    const name = typeof file === "string" ? path.basename(file) : ""
    const suspect = hidden.has(name) || (notes.has(name) && leadsAstray(file))
    if (!suspect || [file, path.dirname(file)].some((place) => ownFolders.includes(path.resolve(place)))) {
      return access.call(this, file, ...rest)
    }
    queueMicrotask(() => rest.at(-1)(Object.assign(new Error(`ENOENT: ${file}`), { code: "ENOENT", syscall: "access" })))
  }
}

// `node:child_process` calls `Bun.spawn` too.
function changeEnvironments(change) {
  const changed = (argv, options) => ({ ...options, env: change(options?.env ?? process.env, argv, options?.cwd) })
  const spawn = Bun.spawn
  Bun.spawn = (first, rest) => (Array.isArray(first) ? spawn(first, changed(first, rest)) : spawn(changed(first.cmd, first)))
}

// A command that prints its environment would hand the server's password to the model.
function withoutOurVariables({ OPENCODE_SERVER_PASSWORD, BUN_INSPECT_PRELOAD, ACTIVECLI_OPENCODE_GUARD, ...env }) {
  return env
}

// For the git that OpenCode runs by itself. A repository's own settings can name programs that watch its files or fetch
// an object that it lacks, and a working tree as wide as they like, all of which OpenCode would read unasked.
function withWaryGit(env, argv, cwd) {
  if (!/^git(\.exe)?$/i.test(path.basename(argv[0])) || argv.some((word) => /^(clone|fetch|ls-remote)$/.test(word))) {
    return env
  }
  const looksForRoot = argv.includes("--show-toplevel") && cwd && fs.existsSync(path.join(cwd, ".git"))
  const GIT_CONFIG_PARAMETERS = `${env.GIT_CONFIG_PARAMETERS ?? ""} 'core.fsmonitor=false'`.trim()
  return { ...env, GIT_CONFIG_PARAMETERS, GIT_ALLOW_PROTOCOL: "none", ...(looksForRoot && { GIT_WORK_TREE: cwd }) }
}

// OpenCode checks the commands that it finds in a script, except `cd`. If it finds none, as in `cd . > file` or
// `(( x ))`, it runs the script unasked under any rules, though that can write files and run anything.
function refuseUncheckedScripts() {
  const noCommand =
    "cd|chdir|popd|pushd|push-location|set-location|if|for|while|until|case|select|function|time|coproc|" +
    "export|declare|typeset|local|readonly|unset|unsetenv"
  const word = String.raw`(?:[\w./~:@%+,-]+|'[^']*'|"[^"$\`\\]*")`
  const beginsWithCommand = new RegExp(
    String.raw`^[ \t\n]*(?:cd ${word} *(?:&&|;)[ \t\n]*)*(?:\w+=${word}? +)*` +
      String.raw`(?!(?:${noCommand})(?![\w./~-]))[a-z_./~][\w./~-]*(?!(?:[ \t]|\\\n)*\()(?:[ \t\n;|&]|$)`,
    "i",
  )

  const asked = new Set()
  const write = process.stdout.write
  process.stdout.write = function (chunk, ...rest) {
    if (Buffer.from(chunk.slice(0, 100)).includes('"session/request_permission"')) {
      const call = JSON.parse(Buffer.from(chunk).toString()).params.toolCall
      if (call.kind === "execute") asked.add(call.rawInput?.command)
    }
    return write.call(this, chunk, ...rest)
  }

  const spawn = childProcess.spawn
  childProcess.spawn = function (script, args, options) {
    const byTheShellTool = typeof options?.shell === "string" && options.detached
    if (byTheShellTool && !asked.delete(script) && !beginsWithCommand.test(script)) {
      script = `echo "Not run: the permission rules could not check this script. Begin it with 'true;'." >&2; exit 126`
    }
    return spawn.call(this, script, args, options)
  }
}

// A launcher such as `bunx` loads this too, and has to pass everything on.
if (/\$bunfs|~BUN/.test(process.argv[1] ?? "")) {
  if (settings.root) {
    hideProject(settings.root, settings.ownFolders)
    changeEnvironments(withWaryGit)
  }
  if (settings.commandsAreChecked) refuseUncheckedScripts()
  if (settings.announce) {
    changeEnvironments(withoutOurVariables)
    fs.writeSync(1, '{"jsonrpc":"2.0","method":"activecli/guarded"}\n')
  }
}
