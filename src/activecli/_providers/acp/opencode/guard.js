// Runs inside OpenCode before its own code, through Bun's BUN_INSPECT_PRELOAD. It does what no setting of OpenCode's does.
// A plugin could do some of it, but OpenCode would then wait for an npm install at each start in a fresh home.

const childProcess = require("node:child_process")
const { EventEmitter } = require("node:events")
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
function withoutOurVariables({ OPENCODE_PASSWORD, OPENCODE_SERVER_PASSWORD, BUN_INSPECT_PRELOAD, ACTIVECLI_OPENCODE_GUARD, ...env }) {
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
// `(( x ))`, it runs the script unasked under any rules, though that can write files and run anything. So its parser is
// made to report such a script as one command, which the rules then decide.
function checkEveryScript() {
  const changesFolder = /^(cd|chdir|popd|pushd|push-location|set-location)$/i
  const isWord = (node) => /^(command_name(_expr)?|word|(raw_)?string|concatenation)$/.test(node?.type)
  const isChecked = (command) => !changesFolder.test(command.children.find(isWord)?.text ?? "cd")
  let amended = false

  const amend = (Parser) => {
    const parse = Parser.prototype.parse
    Parser.prototype.parse = function (...args) {
      const tree = parse.apply(this, args)
      const root = tree?.rootNode
      if (root && !root.descendantsOfType("command").some((command) => command && isChecked(command))) {
        const whole = { text: args[0], childCount: 1, child: () => ({ type: "word", text: ":" }) }
        const find = root.descendantsOfType.bind(root)
        root.descendantsOfType = (type, ...rest) => [...find(type, ...rest), ...(type === "command" ? [whole] : [])]
        Object.defineProperty(tree, "rootNode", { value: root })
      }
      return tree
    }
    amended = true
  }

  // The parser is in a bundled module whose name differs in each release. It is on the stack when it loads its grammar.
  const instantiate = WebAssembly.instantiate
  WebAssembly.instantiate = function (...args) {
    const caller = amended ? null : new Error().stack.match(/(?:\/\$bunfs|\w:[\\/]~BUN)[^\s:)]+\.js/)
    try {
      const Parser = caller && Object.values(require(caller[0])).find((each) => each?.prototype?.setLanguage)
      if (Parser) amend(Parser)
    } catch {}
    return instantiate.apply(this, args)
  }

  // In a release whose parser is not found, only a script that was asked about is known to have been checked.
  const asked = new Set()
  onEvent(({ type, properties }) => type === "permission.asked" && !amended && asked.add(properties.metadata?.command))
  const spawn = childProcess.spawn
  childProcess.spawn = function (script, args, options) {
    const byTheShellTool = typeof options?.shell === "string" && options.detached
    if (byTheShellTool && !amended && !asked.delete(script)) {
      tell("activecli/unchecked")
      script = `echo "Not run: the permission rules could not check this script." >&2; exit 126`
    }
    return spawn.call(this, script, args, options)
  }
}

// OpenCode announces a retry with the API's words alone. This adds the response that caused it, and the wait.
function explainRetries() {
  const failures = new Map()
  const fetch = globalThis.fetch
  globalThis.fetch = Object.assign(async function (resource, options) {
    const headers = options?.method === "POST" ? new Headers(options.headers) : null
    const session = headers?.get("x-session-affinity") ?? headers?.get("x-opencode-session")
    if (!session) return fetch(resource, options)
    failures.delete(session)
    const response = await fetch(resource, options)
    if (!response.ok) {
      const responseHeaders = Object.fromEntries([...response.headers].filter(([name]) => name.startsWith("retry-after")))
      const responseBody = await response.clone().text().catch(() => "")
      failures.set(session, { statusCode: response.status, responseHeaders, responseBody })
    }
    return response
  }, fetch)

  onEvent(({ type, properties }) => {
    if (type !== "session.status" || properties.status.type !== "retry") return
    const { sessionID, status } = properties
    properties.activecli = { ...failures.get(sessionID), delay: Math.max(status.next - Date.now(), 0) / 1000 }
    failures.delete(sessionID)
  })
}

// `mcp list` of OpenCode 2 asks a server that has just started, and so would find no MCP server, or only pending ones.
function awaitMcpServers() {
  const fetch = globalThis.fetch
  globalThis.fetch = Object.assign(async function (resource, options) {
    const url = URL.parse(resource.url ?? resource)
    if (url?.hostname !== "127.0.0.1" || url.pathname !== "/api/mcp") return fetch(resource, options)
    const headers = options?.headers ?? resource.headers
    await fetch(new URL(`/api/integration${url.search}`, url), { headers }) // It waits until the settings are applied.
    for (;;) {
      const response = await fetch(url, { headers })
      if (!response.ok || !(await response.clone().json()).data.some(({ status }) => status.status === "pending")) return response
      await Bun.sleep(50)
    }
  }, fetch)
}

// A refusal also rejects each other request of its session, even one that has only just been made or is about to be
// approved. OpenCode looks for those after it has announced the refusal, so by then the request is of no session.
function refuseOneAtATime() {
  const open = new Map()
  onEvent(({ type, properties }) => {
    if (type === "permission.asked") open.set(properties.id, properties)
    if (type !== "permission.replied") return
    if (properties.reply === "reject") Reflect.set(open.get(properties.requestID) ?? {}, "sessionID", "ses_refused")
    open.delete(properties.requestID)
  })
}

// Has `listener` see each event of OpenCode's server before the stream does.
function onEvent(listener) {
  const buses = new WeakSet()
  const on = EventEmitter.prototype.on
  EventEmitter.prototype.on = function (name, ...rest) {
    if (name === "event" && !buses.has(this)) {
      buses.add(this)
      on.call(this, name, (event) => event?.payload?.properties && listener(event.payload, this))
    }
    return on.call(this, name, ...rest)
  }
}

function tell(method, params) {
  process.stdout.write(`${JSON.stringify({ jsonrpc: "2.0", method, params })}\n`)
}

// A launcher such as `bunx` loads this too, and has to pass everything on.
if (/\$bunfs|~BUN/.test(process.argv[1] ?? "")) {
  if (settings.root) {
    hideProject(settings.root, settings.ownFolders)
    changeEnvironments(withWaryGit)
  }
  if (settings.channel) {
    changeEnvironments(withoutOurVariables)
    require("./channel.js")(settings)
    const [isBlocked, { ask }] = [require("./rules.js").watchPolicies(), globalThis[Symbol.for("activecli")]]
    require("./searches.js").filterSearches((found) => (isBlocked(found) ? { shown: false } : ask("activecli.found", found)))
  }
  // `debug rg search` is the user's own search, which no model sees.
  if (settings.unattended && process.argv[2] !== "debug") {
    const { watchPolicies, watchRules } = require("./rules.js")
    const [isBlocked, isAllowed] = [watchPolicies(), watchRules()]
    require("./searches.js").filterSearches((found) => ({ shown: isAllowed(found) && !isBlocked(found) }))
  }
  if (settings.listsServers) awaitMcpServers()
  if (settings.commandsAreChecked) checkEveryScript()
  if (settings.announce) {
    changeEnvironments(withoutOurVariables)
    explainRetries()
    refuseOneAtATime()
    require("./progress.js")(onEvent, tell)
    const { filterSearches, askOverAcp } = require("./searches.js")
    filterSearches(askOverAcp(onEvent, tell))
    tell("activecli/guarded")
  }
}
