// A part of guard.js. It adds to the events of OpenCode's server what commands print, and what edits write.

const childProcess = require("node:child_process")
const { EventEmitter } = require("node:events")
const fs = require("node:fs")
const path = require("node:path")
const { StringDecoder } = require("node:string_decoder")

const INTERVAL = 50 // Milliseconds between two pieces of a command's output.
const PULSE = 250 // Milliseconds.
const LONGEST_PIECE = 1 << 20 // Characters. Of a command that prints faster, the older output is skipped.
const LARGEST_FILE = 16 << 20 // Bytes.
const UTF8 = new TextDecoder("utf-8", { fatal: true, ignoreBOM: true })
const MOST_KEPT = 256 // Files and commands that no call has claimed.

const keep = (list, item) => list.push(item) > MOST_KEPT && list.shift()
const take = (list, ...tests) => {
  const index = tests.map((test) => list.findIndex(test)).find((found) => found >= 0)
  return index === undefined ? undefined : list.splice(index, 1)[0]
}

// For each chunk that a command prints, OpenCode announces the last 30,000 characters. What is new in them cannot be told
// if lines repeat, and they would fill both channels. So the output is taken from the pipes, and those events are dropped.
function followCommands(onEvent) {
  const unclaimed = []
  const claimed = new Map() // By the id of the call's part.

  function tap(child, script) {
    const command = { script, pieces: [], size: 0 }
    for (const pipe of [child.stdout, child.stderr].filter(Boolean)) {
      const [emit, decoder] = [pipe.emit, new StringDecoder("utf8")]
      pipe.emit = function (name, ...rest) {
        if (name === "data" && !command.ended) note(command, decoder.write(rest[0]))
        return emit.call(this, name, ...rest)
      }
    }
  }

  function note(command, text) {
    if (!command.listed) keep(unclaimed, command)
    command.listed = true
    command.pieces.push(text)
    command.size += text.length
    while (command.size > LONGEST_PIECE && command.pieces.length > 1) {
      command.size -= command.pieces.shift().length
      command.skipped = true
    }
    if (command.send) command.timer ??= setTimeout(flush, INTERVAL, command)
  }

  function flush(command) {
    clearTimeout(command.timer)
    const [text, skipped] = [command.pieces.join(""), command.skipped]
    Object.assign(command, { pieces: [], size: 0, skipped: false, timer: undefined })
    if (text) command.send({ text, skipped })
  }

  const spawn = childProcess.spawn
  childProcess.spawn = function (program, args, options) {
    const child = spawn.call(this, program, args, options)
    const inPowerShell = Array.isArray(args) && args.at(-2) === "-Command"
    if (typeof options?.shell === "string" || inPowerShell) tap(child, inPowerShell ? args.at(-1) : program)
    return child
  }

  // Returns whether the event only repeats the output.
  function see(bus, { id, sessionID, callID, state }) {
    const [shown, running] = [state.metadata?.output, state.status === "running"]
    let command = claimed.get(id)
    if (!command && shown) {
      const same = (each) => each.script === state.input?.command
      command = take(unclaimed, (each) => same(each) && each.pieces.join("").includes(shown.slice(-200)), same)
      if (!command) return false
      claimed.set(id, command)
      const send = (more) => ({ payload: { type: "activecli.output", properties: { sessionID, callID, ...more } } })
      command.send = (more) => bus.emit("event", send(more))
      flush(command)
    }
    if (command && !running) {
      flush(command)
      command.ended = claimed.delete(id)
    }
    return Boolean(command) && running
  }

  let dropped
  const emit = EventEmitter.prototype.emit
  function filtered(name, ...rest) {
    const { id, type, properties, syncEvent } = rest[0]?.payload ?? {}
    const part = type === "message.part.updated" && properties.part
    if (part?.tool === "bash" && see(this, part)) dropped = id ?? null
    else if (!(dropped && syncEvent?.id === dropped)) return emit.call(this, name, ...rest)
    return true
  }
  onEvent(({ type }, bus) => {
    if (type.startsWith("session.")) bus.emit = filtered
  })
}

// OpenCode's own diffs cannot be applied, and `write` has none. An edit that is not asked about is over before the library
// could read its file, so the text is taken as it is replaced, and added to the event of the call's end.
function followEdits(onEvent, tell) {
  const writes = []

  function read(file, data) {
    try {
      const found = fs.statSync(file, { throwIfNoEntry: false })
      if ((found && !(found.isFile() && found.size <= LARGEST_FILE)) || data?.length > LARGEST_FILE) return
      const after = data === null ? null : Buffer.from(data).toString()
      return { path: path.resolve(file), before: found ? UTF8.decode(fs.readFileSync(file)) : null, after }
    } catch {} // The edit then has no diff.
  }

  for (const name of ["writeFile", "rm"]) {
    const original = fs[name]
    fs[name] = function (file, ...rest) {
      if (typeof file !== "string" || typeof rest.at(-1) !== "function") return original.call(this, file, ...rest)
      const [done, noted] = [rest.pop(), read(file, name === "rm" ? null : rest[0])]
      if (noted) keep(writes, noted)
      return original.call(this, file, ...rest, (error, ...more) => {
        if (error) take(writes, (each) => each === noted) // A write is tried again once its folder is made.
        done(error, ...more)
      })
    }
  }

  const open = new Map() // Whether each edit that has not ended runs, by the id of its part.
  let pulse
  onEvent(({ type, properties }) => {
    const { id, type: kind, tool, state } = (type === "message.part.updated" && properties.part) || {}
    if (kind === "step-finish" && !open.size) writes.length = 0
    if (!["edit", "write", "apply_patch"].includes(tool)) return
    if (["pending", "running"].includes(state.status)) open.set(id, state.status === "running")
    else open.delete(id)
    // The library has not announced the call, and would take a slow formatter or language server for an idle CLI.
    clearInterval(pulse)
    if ([...open.values()].includes(true)) pulse = setInterval(() => writes.length && tell("activecli/editing"), PULSE).unref()
    if (state.status !== "completed") return
    const { files, filepath, filediff } = state.metadata ?? {}
    const names = files?.flatMap((file) => [file.filePath, file.movePath]) ?? [filepath ?? filediff?.file]
    const given = state.input?.content ?? state.input?.newString ?? ""
    properties.activecli = names.filter(Boolean).map((name) => {
      const same = (each) => each.path === path.resolve(name)
      return take(writes, (each) => same(each) && each.after?.includes(given), same) // Calls can end out of order.
    })
  })
}

module.exports = (onEvent, tell) => {
  followCommands(onEvent)
  followEdits(onEvent, tell)
}
