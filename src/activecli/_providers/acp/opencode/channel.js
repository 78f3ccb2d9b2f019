// For OpenCode 2: lines of JSON to and from the library, over the stdin and stdout of `opencode serve --stdio`.

const fs = require("node:fs")

// A process's first environment can be read by every other process of its user, so the password comes this way.
function readFirstLine() {
  const [bytes, byte] = [[], Buffer.alloc(1)]
  while (byte[0] !== 10) {
    try {
      if (!fs.readSync(0, byte)) process.exit(1)
      bytes.push(byte[0])
    } catch (error) {
      if (error.code !== "EAGAIN") throw error
      Bun.sleepSync(1)
    }
  }
  return JSON.parse(Buffer.from(bytes).toString())
}

const waiting = new Map()
let serial = 0
let listening = false

function tell(type, data) {
  process.stdout.write(`${JSON.stringify({ type, data })}\n`)
}

// OpenCode exits when its stdin ends, and would miss an end that was read before it listens. So this waits for the plugin.
function listen(beforeEcho) {
  if (listening) return
  listening = true
  let rest = ""
  process.stdin.setEncoding("utf8").on("data", (chunk) => {
    const lines = (rest + chunk).split("\n")
    rest = lines.pop()
    for (const { id, echo, ...answer } of lines.map((line) => JSON.parse(line))) {
      if (echo) beforeEcho(answer).finally(() => setTimeout(tell, 50, "activecli.echo", { echo }))
      waiting.get(id)?.(answer)
      waiting.delete(id)
    }
  })
}

// The events that OpenCode has published by now are told first.
function ask(type, data) {
  return new Promise((resolve) => {
    waiting.set(++serial, resolve)
    setImmediate(tell, type, { ...data, question: serial })
  })
}

module.exports = (settings) => {
  process.env.OPENCODE_PASSWORD = readFirstLine().password
  globalThis[Symbol.for("activecli")] = { tell, ask, listen, settings }
}
