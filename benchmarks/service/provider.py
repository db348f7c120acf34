"""Stands in for OpenAI's chat completions, with a limit on requests a second."""

import asyncio
import json
import os
import time

from starlette.applications import Starlette
from starlette.requests import ClientDisconnect
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from .traffic import JUDGE_SECONDS, RUDE


class Allowance:
    """A token bucket that holds one second's worth of requests."""

    def __init__(self, rate):
        self._rate = self._tokens = rate
        self._filled_at = time.monotonic()

    def take(self):
        now = time.monotonic()
        self._tokens = min(self._rate, self._tokens + (now - self._filled_at) * self._rate)
        self._filled_at = now
        if self._tokens < 1:
            return False
        self._tokens -= 1
        return True


def create():
    allowance, counts = Allowance(float(os.environ["JUDGE_LIMIT"])), {"served": 0, "refused": 0}

    async def complete(request):
        try:
            body = await request.body()
        except ClientDisconnect:
            return Response()
        if not allowance.take():
            counts["refused"] += 1
            error = {"message": "Rate limit reached.", "code": "rate_limit_exceeded"}
            return JSONResponse({"error": error}, 429)
        counts["served"] += 1
        await asyncio.sleep(JUDGE_SECONDS)
        verdict = {
            "polite": {"rationale": "By its words.", "level": int(RUDE.encode() not in body)}
        }
        message = {"role": "assistant", "content": json.dumps(verdict)}
        return JSONResponse(
            {"id": "1", "object": "chat.completion", "created": 1, "model": "gpt-4o"}
            | {"choices": [{"index": 0, "finish_reason": "stop", "message": message}]}
            | {"usage": {"prompt_tokens": 300, "completion_tokens": 20, "total_tokens": 320}}
        )

    async def show_counts(request):
        return JSONResponse(counts)

    routes = [Route("/v1/chat/completions", complete, methods=["POST"]), Route("/", show_counts)]
    return Starlette(routes=routes)
