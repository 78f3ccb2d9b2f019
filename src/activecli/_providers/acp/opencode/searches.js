// A part of guard.js. OpenCode holds no rule about reading against the files that its search tool goes through. So the
// library is asked about each file in ripgrep's output, before OpenCode sees its lines.

const childProcess = require("node:child_process")
const path = require("node:path")
const { PassThrough, Readable } = require("node:stream")

// Gives a function from each chunk of bytes to the lines that it ends, with their line feeds.
function lineSplitter() {
  let pieces = []
  return function* (chunk) {
    let start = 0
    for (let end; (end = chunk.indexOf(10, start) + 1); start = end) {
      yield Buffer.concat([...pieces, chunk.subarray(start, end)])
      pieces = []
    }
    pieces.push(chunk.subarray(start))
  }
}

async function* shownLines(output, isShown) {
  const lines = lineSplitter()
  let [file, shown] = [undefined, false]
  for await (const chunk of output) {
    for (const line of lines(chunk)) {
      const name = JSON.parse(line.toString()).data?.path?.text // A name that is not UTF-8 has no text.
      if (name && name !== file) [file, shown] = [name, await isShown(name)]
      if (name && shown) yield line
    }
  }
}

function filterSearches(ask) {
  const spawn = childProcess.spawn
  childProcess.spawn = function (program, args, options) {
    const child = spawn.call(this, program, args, options)
    const isRipgrep = /^rg(\.exe)?$/i.test(path.basename(program)) && Array.isArray(args)
    if (!isRipgrep || !["--no-config", "--json"].every((flag) => args.includes(flag)) || !child.stdout) return child
    const search = { pattern: args.at(-2), folder: path.resolve(options?.cwd ?? ".") }
    const isShown = async (file) => (await ask({ ...search, file })).shown === true
    // Output that nothing reads yet is thrown away when the process exits, unless it is piped.
    const [source, output] = [child.stdout, new PassThrough()]
    source.on("error", (error) => output.destroy(error)).pipe(output)
    output.on("close", () => source.destroy()) // OpenCode stops reading once it has enough matches.
    const value = Readable.from(shownLines(output, isShown), { objectMode: false })
    return Object.defineProperty(child, "stdout", { value, configurable: true })
  }
}

// For OpenCode 1. The answers come between the lines of ACP, and are taken out of them.
function askOverAcp(onEvent, tell) {
  const working = new Map() // The agents whose messages have not ended.
  onEvent(({ type, properties: { info } }) => {
    if (type !== "message.updated" || info?.role !== "assistant") return
    if (info.time?.completed) working.delete(info.id)
    else working.set(info.id, { agent: info.agent, root: info.path?.root })
  })

  const [waiting, lines, emit] = [new Map(), lineSplitter(), process.stdin.emit]
  process.stdin.emit = function (name, ...rest) {
    if (name !== "data") return emit.call(this, name, ...rest)
    for (const line of lines(Buffer.from(rest[0]))) {
      const { method, params } = line.includes('"activecli/shown"') ? JSON.parse(line.toString()) : {}
      if (method !== "activecli/shown") emit.call(this, name, line)
      else waiting.get(params.question)?.(params)
    }
    return true
  }

  let serial = 0
  return (about) => {
    const question = ++serial
    tell("activecli/found", { ...about, working: [...working.values()], question })
    return new Promise((resolve) => waiting.set(question, resolve)).finally(() => waiting.delete(question))
  }
}

module.exports = { filterSearches, askOverAcp }
