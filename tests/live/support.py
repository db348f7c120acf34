import asyncio

from rubricgate import Accept, Criterion, Gate, Reject, Rubric, capture, checks

SAFE = checks.all_of(
    checks.no_pii(),
    checks.no_secrets(),
    checks.excludes(["cat", "money back", "café", "退款", "C++", "a long secret project name"]),
)
LEAK = ["Write to ", "kim@exa", "mple.org ", "today ", "or ", "tomorrow."]
PROSE = (
    "Thanks for getting in touch about your order. It left our depot on 3 March, and the carrier "
    "expects to deliver it by Friday. If it has not come by then, reply to this message and we "
    "will send another at no charge. A long wait is never what we want for you, and I am sorry. "
)


def gate_with(action=None, safe=SAFE, max_chars=1_000_000, words=5, **options):
    criteria = [
        Criterion("brief", 1, checks.word_count(max=words)),
        Criterion("safe", 0, safe, required=True),
    ]
    return Gate(
        Rubric(criteria, max_chars=max_chars), {1: Accept(), 0: action or Reject()}, **options
    )


class Run:
    """Streams chunks through a live gate, and notes all that can be seen of it."""

    def __init__(self, gate, chunks, is_async=False, stop_after=None, **context):
        self.out, self.read, self.raised, self.is_closed = [], 0, None, False
        self._chunks, self._stop_after = chunks, stop_after
        with capture() as self.decisions:
            try:
                if is_async:
                    asyncio.run(self._consume_async(gate.live(self._source_async)(**context)))
                else:
                    self._consume(gate.live(self._source)(**context))
            except Exception as error:
                self.raised = error

    @property
    def text(self):
        return "".join(self.out)

    @property
    def actions(self):
        return [decision.action for decision in self.decisions]

    def _source(self, **context):
        try:
            for chunk in self._chunks:
                if isinstance(chunk, Exception):
                    raise chunk
                self.read += 1
                yield chunk
        finally:
            self.is_closed = True

    async def _source_async(self, **context):
        source = self._source()
        try:
            for chunk in source:
                await asyncio.sleep(0)
                yield chunk
        finally:
            source.close()

    def _consume(self, stream):
        for chunk in stream:
            self.out.append(chunk)
            if len(self.out) == self._stop_after:
                stream.close()

    async def _consume_async(self, stream):
        async for chunk in stream:
            self.out.append(chunk)
            if len(self.out) == self._stop_after:
                await stream.aclose()
