"""Conversations with a coding agent over HTTP, with a person approving its edits. It works in the current folder.

    pip install '.[web]' fastapi uvicorn
    uvicorn web_service:app --app-dir examples --timeout-graceful-shutdown 1

Run both in a clone of activecli. It prints a token as it starts, and each request needs `Authorization: Bearer TOKEN`.
Conversations outlast a restart: they are kept in the SQLite file that `STORE` names, by default in your home folder.
"""

import atexit
import os
import secrets
import sqlite3
import sys
from collections.abc import MutableMapping
from pathlib import Path
from typing import Annotated

from fastapi import Body, Depends, FastAPI, HTTPException, Request
from fastapi.middleware.trustedhost import TrustedHostMiddleware

from activecli import ActiveCliError
from activecli.integrations.web import Conversations, Reply, error_response, event_stream, snapshot

TOKEN = secrets.token_urlsafe()
print(f"Authorization: Bearer {TOKEN}", file=sys.stderr, flush=True)


async def check_token(request: Request):
    """Whoever has the token can run commands as you."""
    given = request.headers.get("authorization", "").removeprefix("Bearer ")
    if not given and request.method == "GET":  # A browser's EventSource cannot send a header.
        given = request.cookies.get("token", "")
    if not secrets.compare_digest(given.encode(), TOKEN.encode()):
        raise HTTPException(401, "Send the token that the service printed.", {"WWW-Authenticate": "Bearer"})


class Table(MutableMapping):
    """Any mapping will do as a store. This one is whole after a kill, and several workers can share it."""

    def __init__(self, path):
        path.touch(0o600)
        database = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        self.run, self.close = database.execute, database.close
        self.run("CREATE TABLE IF NOT EXISTS store (key TEXT PRIMARY KEY, value TEXT)")

    def __getitem__(self, key):
        return dict(self.run("SELECT key, value FROM store WHERE key = ?", [key]))[key]

    def __setitem__(self, key, value):
        self.run("REPLACE INTO store VALUES (?, ?)", [key, value])

    def __delitem__(self, key):
        self.run("DELETE FROM store WHERE key = ?", [key])

    def __iter__(self):
        return iter([key for (key,) in self.run("SELECT key FROM store")])

    def __len__(self):
        return len(list(iter(self)))


# Keep it out of the agent's folder, as it says what each conversation may do.
store = Table(Path(os.environ.get("STORE") or Path.home() / ".web_service.sqlite"))
atexit.register(store.close)
agent = os.environ.get("AGENT", "claude")
conversations = Conversations(agent, permissions="ask-before-edit", checkpoints=True, store=store)
app = FastAPI(
    lifespan=conversations.lifespan,
    dependencies=[Depends(check_token)],
    exception_handlers={ActiveCliError: error_response},
)
app.add_middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])


@app.post("/conversations", status_code=201)
async def begin():
    return {"id": conversations.open()}


@app.get("/conversations/{key}")
async def state(key: str):
    return snapshot(conversations[key])


@app.post("/conversations/{key}/messages", status_code=202)
async def send(key: str, text: Annotated[str, Body(embed=True, pattern=r"\S")]):
    await conversations[key].send(text)


@app.get("/conversations/{key}/events")
async def events(key: str, request: Request):
    return event_stream(conversations[key], request)


@app.post("/conversations/{key}/requests/{request_id}", status_code=204)
async def answer(key: str, request_id: str, reply: Reply):
    reply.apply(conversations[key], request_id)


@app.post("/conversations/{key}/interrupt", status_code=204)
async def interrupt(key: str):
    await conversations[key].interrupt()


@app.post("/conversations/{key}/compact")
async def compact(key: str):
    return (await conversations[key].compact()).to_dict()


@app.post("/conversations/{key}/undo")
async def undo(key: str):
    try:
        changes = await conversations[key].rewind(files=True)
    except ValueError as error:  # There is no turn.
        raise HTTPException(409, str(error)) from error
    return [{"path": change.path, "kind": change.kind} for change in changes]


@app.delete("/conversations/{key}", status_code=204)
async def end(key: str):
    await conversations.close(key)
