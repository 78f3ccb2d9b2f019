// A part of guard.js. It judges the files of a search by the rules that OpenCode went through when it let that search
// run. Both versions decide a request with `findLast` on a whole list, whose callback shows what the request is about.

const fs = require("node:fs")
const path = require("node:path")

// As `matches` in rules.py.
function matches(text, pattern) {
  const escaped = pattern.replaceAll("\\", "/").replace(/[.+^${}()|[\]]/g, "\\$&")
  const source = escaped.replaceAll("?", ".").replaceAll("*", ".*").replace(/ \.\*$/, "( .*)?")
  return new RegExp(`^${source}$`, process.platform === "win32" ? "si" : "s").test(text.replaceAll("\\", "/"))
}

function onFindLast(listener) {
  const findLast = Array.prototype.findLast
  Array.prototype.findLast = function (accepts, self) {
    listener(this, accepts)
    return findLast.call(this, accepts, self)
  }
}

const isOfSecond = (rule) => typeof rule?.resource === "string" && Boolean(rule.action && rule.effect)
const isOfFirst = (rule) => typeof rule?.pattern === "string" && Boolean(rule.permission && rule.action)

function withParents(folder) {
  return path.dirname(folder) === folder ? [folder] : [folder, ...withParents(path.dirname(folder))]
}

function pathsOf({ folder, file }) {
  const written = path.resolve(folder, file)
  return [written, fs.realpathSync(written)]
}

// A session can have another folder than the process, so its patterns may be relative to any folder above the file.
function namesOf(file) {
  return [file, ...[process.cwd(), ...withParents(path.dirname(file))].map((folder) => path.relative(folder, file))]
}

// OpenCode 2 has policies beside its rules. Gives a function that says whether one forbids reading a file that was found.
function watchPolicies() {
  let policies = []
  onFindLast((list, accepts) => {
    if (!isOfSecond(list[0]) || !accepts({ action: "tool.use", resource: "grep:*" })) return
    policies = list.filter(({ action }) => action === "tool.use").reverse()
  })
  const denies = (name) => policies.find(({ resource }) => matches(`read:${name}`, resource))?.effect === "deny"
  return (found) => policies.length > 0 && pathsOf(found).flatMap(namesOf).some(denies)
}

// Patterns are relative to the working directory in OpenCode 2, and to its repository in OpenCode 1.
function allowsReading({ isSecond, rules }, file) {
  const here = withParents(process.cwd())
  const base = isSecond ? here[0] : (here.find((folder) => fs.existsSync(path.join(folder, ".git"))) ?? here.at(-1))
  const ruleFor = (name) => rules.find(({ pattern }) => matches(name, pattern))
  const singlesOut = (rule) => rule && rule.pattern !== "*" && rule.said !== "allow"
  return ruleFor(path.relative(base, file))?.said === "allow" && !namesOf(file).map(ruleFor).some(singlesOut)
}

// For a subcommand, where the library is not there to ask. Gives a function that says whether a file could be read unasked.
function watchRules() {
  const seen = []
  onFindLast((list, accepts) => {
    const isSecond = isOfSecond(list[0])
    if (!isSecond && !isOfFirst(list[0])) return
    const [name, target, said] = isSecond ? ["action", "resource", "effect"] : ["permission", "pattern", "action"]
    const isAbout = (pattern) => accepts({ [name]: "grep", [target]: pattern })
    if (!isAbout("*") || isAbout("\0")) return
    const reading = list.filter((rule) => matches("read", rule[name])).reverse()
    seen.push({ isAbout, isSecond, rules: reading.map((rule) => ({ pattern: rule[target], said: rule[said] })) })
  })
  return (found) => {
    const lists = seen.filter(({ isAbout }) => isAbout(found.pattern))
    if (!lists.length) throw new Error("Not shown: the permission rules could not check this search.")
    return lists.every((list) => pathsOf(found).every((file) => allowsReading(list, file)))
  }
}

module.exports = { watchPolicies, watchRules }
