"""What each subagent is for, from either of the two shapes in which Codex reports a spawn."""

from __future__ import annotations

from activecli.adapter import Json, as_text


def spawned(item: Json) -> dict[str, str]:
    """The threads that a finished item has started, each with its task's name or, failing that, its prompt."""
    if item.get("type") == "subAgentActivity" and item.get("kind") == "started":
        return {as_text(item.get("agentThreadId")): as_text(item.get("agentPath")).rpartition("/")[2]}
    if item.get("type") == "collabAgentToolCall" and item.get("tool") == "spawnAgent":
        return dict.fromkeys(map(as_text, item.get("receiverThreadIds") or ()), as_text(item.get("prompt")))
    return {}
