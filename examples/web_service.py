"""Conversations with a coding agent over HTTP, with a person approving its edits. It works in the current folder.

    pip install '.[web]' fastapi uvicorn
    uvicorn web_service:app --app-dir examples --timeout-graceful-shutdown 1

Run both in a clone of activecli. It prints a token as it starts, and each request needs `Authorization: Bearer TOKEN`.
"""

import os
import secrets
import sys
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


conversations = Conversations(os.environ.get("AGENT", "claude"), permissions="ask-before-edit")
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


@app.delete("/conversations/{key}", status_code=204)
async def end(key: str):
    await conversations.close(key)
