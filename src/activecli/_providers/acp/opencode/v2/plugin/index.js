// The library's plugin for OpenCode 2. It passes on the events, and has the library decide each tool call and model call.

import fs from "node:fs"
import { StringDecoder } from "node:string_decoder"

const channel = globalThis[Symbol.for("activecli")]
const PACE = 50 // Milliseconds between two looks at a command's output.
const MOST = 1 << 20 // Bytes of it that are told at one look.
const UNTOLD = /^session\.(tool\.input\.delta|instructions|usage|viewed|renamed|step\.streamed|(text|reasoning)\.started)/

// OpenCode writes a command's output to a file, and announces none of it.
function outputFollower() {
  const [files, running] = [new Map(), new Map()]

  function follow(sessionID, id, file) {
    const decoder = new StringDecoder("utf8")
    let position = 0
    return () => {
      const size = fs.statSync(file, { throwIfNoEntry: false })?.size ?? 0
      if (size <= position) return
      const start = Math.max(position, size - MOST)
      const [buffer, descriptor] = [Buffer.alloc(size - start), fs.openSync(file, "r")]
      const length = fs.readSync(descriptor, buffer, 0, buffer.length, start)
      fs.closeSync(descriptor)
      const text = decoder.write(buffer.subarray(0, length))
      channel.tell("activecli.output", { sessionID, id, text, skipped: start > position })
      position = start + length
    }
  }

  return ({ type, data }) => {
    const key = `${data.sessionID}:${data.id}`
    if (type === "shell.created") files.set(data.info.id, data.info.file)
    const file = type === "session.tool.progress" && files.get(data.metadata.shellID)
    if (file) {
      files.delete(data.metadata.shellID)
      const read = follow(data.sessionID, data.id, file)
      const look = () => Promise.try(read).catch(() => {}) // OpenCode removes the file of an interrupted command.
      running.set(key, { look, timer: setInterval(look, PACE).unref() })
    } else if (/^session\.tool\.(success|failed)$/.test(type) && running.has(key)) {
      clearInterval(running.get(key).timer)
      running.get(key).look()
      running.delete(key)
    }
  }
}

async function passOnEvents(context, signal) {
  const followOutput = outputFollower()
  for await (const event of context.event.subscribe({ signal })) {
    const { type, data, created } = event
    followOutput(event)
    if (/^(session|form|permission)\./.test(type) && !UNTOLD.test(type)) {
      channel.tell(type, type.endsWith(".delta") ? data : { ...data, created })
    }
  }
}

// The user's configuration is applied after the plugins. So the rules that an agent has by now are OpenCode's own.
async function rulesReader(context) {
  let builtIn = new Map()
  let usual = 0
  await context.agent.transform((agents) => {
    builtIn = new Map(agents.list().map((agent) => [agent.id, agent.permissions.length]))
    agents.update("activecli-blank", (agent) => (usual = agent.permissions.length))
    agents.remove("activecli-blank")
  })
  return async (asking) => {
    const { data } = await context.agent.list()
    const first = data.find((agent) => agent.mode !== "subagent" && !agent.hidden)
    return [first, data.find((agent) => agent.id === asking)]
      .filter(Boolean)
      .map(({ id, permissions }) => ({ id, permissions, builtIn: builtIn.get(id) ?? usual }))
  }
}

// OpenCode takes in an MCP server's tools a while after it has connected, and calls the model without them meanwhile.
// A server may have none, so the wait has an end.
async function awaitTools(context, servers) {
  const namespaces = servers.map((name) => name.replace(/[^\w-]/g, "_"))
  for (let looks = 0; namespaces.length && looks < 40; looks++) {
    const tools = await context.tool.list()
    if (namespaces.every((name) => tools.some((tool) => tool.options?.namespace === name))) return
    await Bun.sleep(25)
  }
}

async function setup(context) {
  if (context.location.directory !== channel?.settings.directory) return
  channel.listen(({ servers }) => awaitTools(context, servers))
  // OpenCode has read these. Another OpenCode that a command starts must find the user's own.
  for (const [name, value] of Object.entries(channel.settings.restored)) {
    if (value === null) delete process.env[name]
    else process.env[name] = value
  }
  const rules = await rulesReader(context)

  await context.tool.hook("execute.before", async (call) => {
    const { refusal } = await channel.ask("activecli.tool", { ...call, agents: await rules(call.agent) })
    if (refusal) throw new Error(refusal)
  })
  // It is not called for what a rule denies.
  await context.permission.hook("evaluate", async (request) => {
    if (request.effect === "deny") return
    const { refusal } = await channel.ask("activecli.permission", { ...request, agents: await rules(request.agent) })
    Object.assign(request, refusal ? { effect: "deny", message: refusal } : { effect: "allow" })
  })
  await context.session.hook("context", async ({ sessionID, tools }) => {
    const { hidden } = await channel.ask("activecli.model", { sessionID, tools: Object.keys(tools) })
    for (const name of hidden) delete tools[name]
  })

  const stop = new AbortController()
  const lost = (error) => channel.tell("activecli.unloaded", { reason: String(error ?? "") })
  passOnEvents(context, stop.signal).catch((error) => stop.signal.aborted || lost(error))
  channel.tell("activecli.loaded", {})
  return () => {
    stop.abort()
    lost()
  }
}

export default { id: "activecli", setup }
