"""`replay`: what would these gates have done to recorded conversations?"""

from collections import Counter, deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import Executor
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from .._base.errors import RubricError, counted, suggest
from .._conversation.context import Context, Conversation, Entries, result_context
from .._conversation.formats import is_answer, read_messages
from .._conversation.message import Message, ToolCall
from .._datasets.cells import CaseInsensitiveFields, from_cell, from_json
from .._datasets.data_files import (
    Data,
    DataRecord,
    json_line,
    records,
    replacing,
    require_output_path,
)
from .._datasets.rows import DataRow, is_replayed_call, row_id
from .._gating.call import capture
from .._gating.decision import Decision, Stage
from .._gating.gate import Gate, Replayer
from .._gating.policy import Accept
from .._scoring.fingerprint import describe, digest
from .._scoring.result import RubricResult, criterion_results
from ._batches import Job, RowScorer, ScoringPool, hash_of
from ._results import (
    ACTIONS,
    SHOWN,
    SUBJECTS,
    CommandResult,
    clip,
    listed,
    paragraphs,
    percent,
    table,
)

if TYPE_CHECKING:
    from ..store import Store

_EXAMPLES = 3
_LOG_SUFFIXES = (".jsonl", ".ndjson", ".json", ".csv", ".tsv")


@dataclass(frozen=True)
class Example:
    """A call on which a criterion failed. `output` is the start of what was scored."""

    conversation: str | int
    turn: int
    tool: str | None
    output: str
    reason: str


@dataclass(kw_only=True)
class GateReplay:
    """What one gate would have done.

    Attributes:
        calls: How many messages, tool calls or results it scored.
        actions: How many calls ended in each of the five actions. Any but `accept` stops the call.
        failed: How many calls each criterion failed on, for every criterion.
        applied: How many calls each criterion gave a mark.
        errors: How many calls could not be scored in full. `first_error` says why one could not.
        stopped_conversations: How many conversations had a call stopped.
        examples: The first failures of each criterion, from different conversations.
    """

    stage: str
    calls: int = 0
    actions: Counter[str]
    failed: Counter[str]
    applied: Counter[str]
    errors: int = 0
    first_error: str | None = None
    stopped_conversations: int = 0
    examples: dict[str, list[Example]] = field(default_factory=dict)

    @property
    def stopped(self) -> int:
        """How many calls it would not have accepted as they were."""
        return self.calls - self.actions["accept"]


@dataclass(frozen=True, kw_only=True)
class Replay(CommandResult):
    """What gates would have done to recorded conversations.

    Attributes:
        conversations: How many were replayed.
        gates: Each gate's figures, by its name.
        unreadable: How many rows could not be read. `unreadable_rows` names the first ten.
        complete: There were conversations, all were read, and each gate could score some calls.
    """

    conversations: int
    gates: dict[str, GateReplay]
    unreadable: int
    unreadable_rows: tuple[str, ...]
    complete: bool
    warnings: tuple[str, ...]
    advice: str

    def _sections(self) -> Iterator[str]:
        yield from (_describe(name, gate) for name, gate in self.gates.items() if gate.calls)
        yield "\n".join(f"Not read: {clip(row, 400)}" for row in self.unreadable_rows)


def _describe(name: str, gate: GateReplay) -> str:
    actions = ", ".join(
        f"{action} {count:,}" for action, count in gate.actions.most_common() if count
    )
    criteria = [
        [criterion, f"{gate.failed[criterion]:,}", f"{n:,}", percent(gate.failed[criterion] / n)]
        for criterion, n in gate.applied.items()
        if n
    ]
    examples = [
        f"{clip(criterion)}: conversation {clip(each.conversation)}, turn {each.turn}\n"
        f"  {clip(each.tool) + ' ' if each.tool else ''}{each.output}"
        + (f"\n  {clip(each.reason, 200)}" if each.reason else "")
        for criterion in gate.applied
        for each in gate.examples.get(criterion, ())
    ]
    return paragraphs(
        f"{clip(name)} would have stopped {gate.stopped:,} of "
        f"{counted(gate.calls, SUBJECTS[gate.stage])}, "
        f"in {counted(gate.stopped_conversations, 'conversation')} ({actions}).",
        table(["criterion", "failed", "of", "share"], criteria),
        "\n".join(examples),
    )


def replay(
    gates: Gate | Iterable[Gate],
    data: Data,
    *,
    output: str | PathLike[str] | None = None,
    store: "Store | None" = None,
    id_field: str = "id",
    encoding: str = "utf-8",
    concurrency: int | None = None,
    executor: Executor | None = None,
    cache: str | PathLike[str] | None = None,
    progress: Callable[[], object] | None = None,
) -> Replay:
    """Say what gates would have done to recorded conversations, as if in shadow mode.

    No action is carried out, and a gate's own hooks and store are not used.

    Args:
        gates: The gates. One with no stage scores the answers.
        data: A file, a folder of files, or rows in memory. A row has `messages`, in any format
            that `chat_context` reads, and may have an `id`.
        output: A JSON Lines file to write, with a row for each call. With `good` added, its rows
            feed `calibrate` and `tune`.
        store: Where to keep the calls, marked as replayed and apart from live ones.
        id_field: The field that names a conversation.
        encoding: The encoding of the files.
        concurrency: The most judge calls, or executor tasks, in flight.
        executor: Where to score, such as a process pool.
        cache: A file that keeps scores, so that a second run does not pay for them again.
        progress: Called once for each conversation.

    Returns:
        Each gate's counts and examples, and the rows that could not be read.

    Raises:
        RubricError: One of `gates` is not a gate.
        ValueError: `output` is one of the logs.
    """
    runs = [_GateRun(*named, index) for index, named in enumerate(_by_name(gates).items())]
    logs = Logs(data, id_field, encoding, needs_digest=cache is not None or store is not None)
    scorers = [_GateScorer(run.gate.rubric, run.gate.stage, run.gate.extract) for run in runs]
    options = {"concurrency": concurrency, "executor": executor, "cache": cache}
    with ExitStack() as resources:
        pool = resources.enter_context(ScoringPool(scorers, options))
        file = None
        if output is not None:
            require_output_path(Path(output), logs.sources)
            file = resources.enter_context(replacing(Path(output), lambda: logs.count))
        calls = _replay_calls(runs, logs, pool, progress)
        for call in calls if store is None else _saved_to_store(calls, store):
            if file is not None:
                file.write(_line(call))
    return _summary({run.name: run.counts for run in runs}, logs)


def _by_name(gates: Gate | Iterable[Gate]) -> dict[str, Gate]:
    given = list(gates) if isinstance(gates, Iterable) else [gates]
    if not given:
        raise RubricError("there is no gate to replay; give one or more")
    named: dict[str, Gate] = {}
    for gate in given:
        if not isinstance(gate, Gate):
            raise RubricError(
                f"{getattr(gate, 'name', gate)!r} is not a gate; pass a Gate, or a rubric file "
                "with a policy such as `policy: {1: accept, 0: reject}`"
            )
    for number, gate in enumerate(given, 1):
        name = str(gate.name)
        if len({other.stage or "output" for other in given if other.name == name}) > 1:
            name += f" ({gate.stage or 'output'})"
        if name in named:  # Such as two versions of one gate.
            name = f"{gate.name} (gate {number})"
            gate = replace(gate, name=name)
        named[name] = gate
    return named


class _Log(NamedTuple):
    id: str | int
    where: str
    messages: list[Message]
    digest: str
    has_id: bool

    @property
    def tag(self) -> str | int:
        """Its name in a store, where a row's number would clash with those of other logs."""
        return self.id if self.has_id else f"{self.id}-{self.digest[:8]}"


class Logs:
    """Streams the conversations, and counts the rows that cannot be read."""

    def __init__(self, data: Data, id_field: str, encoding: str, *, needs_digest: bool) -> None:
        self._id_field, self._encoding, self._needs_digest = id_field, encoding, needs_digest
        self.sources: Sequence[Data] = [data]
        if isinstance(data, str | PathLike) and Path(data).is_dir():
            self.sources = [
                path
                for path in sorted(Path(data).rglob("*"))
                if path.suffix.lower() in _LOG_SUFFIXES and not path.name.startswith(".")
            ]
        self.count = self.unreadable = 0
        self.problems: list[str] = []

    def __iter__(self) -> Iterator[_Log]:
        for source in self.sources:
            for record in records(source, ["messages"], self._encoding):
                try:
                    log = self._read(record)
                except ValueError as error:
                    self.unreadable += 1
                    if len(self.problems) < SHOWN:
                        self.problems.append(f"{record.where}: {error}")
                else:
                    self.count += 1
                    yield log

    def _read(self, record: DataRecord) -> _Log:
        if record.error is not None:
            rest = " (the rest of this file was left out)" if record.is_fatal else ""
            raise ValueError(record.error + rest)
        if not isinstance(record.fields, Mapping) or "role" in record.fields:
            raise ValueError('a row must be one conversation, as in {"messages": [...]}')
        fields = CaseInsensitiveFields(record.fields)
        if is_replayed_call(fields):  # Its `messages` would count a conversation again.
            raise ValueError("the row is a call that `replay -o` wrote; keep those out of the logs")
        if "messages" not in fields:
            raise ValueError(f"the row has no field 'messages'; {suggest('messages', fields)}")
        given = from_cell(fields["messages"], "messages")
        if not (messages := read_messages(given)):
            raise ValueError("the row's messages are empty")
        # Anthropic's and OpenAI's Responses requests hold the system prompt apart.
        if system := fields.get("system") or fields.get("instructions"):
            messages = [*read_messages([{"role": "system", "content": system}]), *messages]
        name = fields.take(self._id_field)
        if name is None and self._id_field != "id":
            raise ValueError(f"the row has no field {self._id_field!r} to be its id")
        digest = hash_of([system, given]) if self._needs_digest else ""
        id = row_id(name, self.count + self.unreadable + 1)
        return _Log(id, record.where, messages, digest, has_id=name not in (None, ""))


class _LoggedStep(NamedTuple):
    """A message, tool call or result that a live hook would have given to its gates.

    Attributes:
        call: The tool call, at the two tool stages.
        opens_reply: It is the first tool call of a reply.
        has_siblings: More tool calls of the same reply follow it.
        is_beside_call: It is text that came with a tool call.
    """

    stage: Stage
    value: Any
    context: dict[str, Any]
    turn: int
    call: ToolCall | None = None
    opens_reply: bool = False
    has_siblings: bool = False
    is_beside_call: bool = False


def _steps(messages: Sequence[Message]) -> Iterator[_LoggedStep]:
    """The steps of a conversation, each with the context that came before it."""
    conversation, turn = Conversation(), 0
    before_reply = conversation.context()
    for index, message in enumerate(messages):
        if message.role == "user":
            turn += 1
            yield _LoggedStep("input", message.full_text, conversation.input_context(message), turn)
        elif message.role == "assistant":
            before_reply = conversation.context()
            answers = _structured_answers(messages, index)
            calls = [call for call in message.calls if call not in answers]
            if message.text.strip() or not message.calls:
                is_beside = bool(message.calls)
                yield _LoggedStep(
                    "output", message.text, before_reply, turn, is_beside_call=is_beside
                )
            for answer in answers:
                yield _LoggedStep("output", answer.args, before_reply, turn)
            for number, call in enumerate(calls, 1):
                is_first, has_more = number == 1, number < len(calls)
                yield _LoggedStep(
                    "tool_call", call.args, before_reply, turn, call, is_first, has_more
                )
        for call, result in conversation.add(message):
            if result.status != "refused":
                context = result_context(before_reply, call)
                yield _LoggedStep("tool_result", result.value, context, turn, call)


def _keyed_steps(log: _Log) -> Iterator[tuple[_LoggedStep, str]]:
    """Each step with its key in a store, which depends on all the steps up to it.

    So a conversation that has grown adds only its new calls, and one that reuses an id is kept.
    """
    key = str(log.tag)
    for step in _steps(log.messages):
        key = hash_of([key, step.stage, step.value]) if log.digest else key
        yield step, key


def _structured_answers(messages: Sequence[Message], index: int) -> list[ToolCall]:
    """The tool calls of a reply that carry a structured answer, as their results show."""
    calls, found = messages[index].calls, []
    for later in messages[index + 1 : index + 1 + len(calls)]:
        for result in filter(is_answer, later.results):
            found += [call for call in calls if call.id == result.id][:1]
    return found


@dataclass(frozen=True)
class _GateScorer(RowScorer):
    """Scores as a gate's hook would. It holds no store or hook, so it can go to an executor."""

    stage: Stage | None
    extract: Callable[[Any], Any] | None

    @cached_property
    def _replayer(self) -> Replayer:
        return Replayer(Gate(self.rubric, {0: Accept()}, stage=self.stage, extract=self.extract))

    def __reduce__(self) -> tuple[Any, ...]:
        return _GateScorer, (self.rubric, self.stage, self.extract)

    def score(self, output: Any, context: Context) -> RubricResult:
        result = self._replayer.score(output, context)
        assert result is not None  # A log's answer is text or data, and never a tool turn.
        return result


class _GateRun:
    """One gate's part in a replay: it makes the scoring jobs, and counts their decisions."""

    def __init__(self, name: str, gate: Gate, index: int) -> None:
        self.name, self.gate, self.replayer = name, gate, Replayer(gate)
        self._index, self._extract = index, digest(describe(gate.extract))
        self._last_stopped: _Log | None = None
        self._accepted_siblings: list[dict[str, Any]] = []
        zeros = {criterion.name: 0 for criterion in gate.rubric.criteria}
        self.counts = GateReplay(
            stage=self.replayer.stage,
            actions=Counter(dict.fromkeys(ACTIONS, 0)),
            failed=Counter(zeros),
            applied=Counter(zeros),
        )

    def job_for(self, log: _Log, number: int, step: _LoggedStep, pool: ScoringPool) -> Job | None:
        """The job that scores a step, or `None` if this gate does not cover it."""
        if step.stage != self.replayer.stage:
            return None
        if step.opens_reply:
            self._accepted_siblings = []
        is_covered = self.replayer.covers(step.call.name if step.call else None)
        job = self._job(log, number, step) if is_covered else None
        if step.call is None or not step.has_siblings:
            return job
        if job is not None:  # Scored now, since its later siblings see it only if it is accepted.
            job = job._replace(result=pool.score_now(job))
            decision = self.replayer.decide(job.row.output, job.row.context, result=job.result)
            if decision is None or decision.action != "accept":
                return job
        call = {"name": step.call.name, "args": step.value, "id": step.call.id}
        self._accepted_siblings.append(call)
        return job

    def _job(self, log: _Log, number: int, step: _LoggedStep) -> Job:
        context, value = Context(step.context), step.value
        if step.call is not None:
            context["tool"] = step.call.name
        if step.stage == "tool_call":
            context["pending_calls"] = Entries(self._accepted_siblings)
        if step.stage != "input" and self.gate.extract is None and _reads_parts(self.gate):
            value = from_json(value)  # The hook got data, which a log holds as JSON text.
        row = DataRow(f"{log.id}:{number}", value, context, {}, None, log.where)
        identity = [log.digest, number, context.get("pending_calls"), self._extract]
        return Job(row, self._index, identity)

    def decide(
        self, log: _Log, step: _LoggedStep, key: str, row: DataRow, result: RubricResult
    ) -> Decision:
        with capture({"conversation": log.tag}):
            decision = self.replayer.decide(
                row.output,
                row.context,
                key=key,
                result=result,
                beside_tool_call=step.is_beside_call,
            )
        assert decision is not None
        self._count(log, step, row, decision)
        return decision

    def _count(self, log: _Log, step: _LoggedStep, row: DataRow, decision: Decision) -> None:
        counts = self.counts
        counts.calls += 1
        counts.actions[decision.action] += 1
        counts.errors += not decision.result.complete
        if decision.action != "accept" and self._last_stopped is not log:
            self._last_stopped = log
            counts.stopped_conversations += 1
        for part in criterion_results(decision.result):
            counts.applied[part.name] += part.value is not None
            if part.status == "error" and counts.first_error is None:
                counts.first_error = f"{log.where}: {part.name}: {part.reason}"
            if part.status == "failed":
                counts.failed[part.name] += 1
                found = counts.examples.setdefault(part.name, [])
                if len(found) < _EXAMPLES and all(e.conversation != log.id for e in found):
                    shown = clip(_as_text(row.output), 200)
                    found.append(Example(log.id, step.turn, decision.tool, shown, part.reason))


class _ReplayedCall(NamedTuple):
    log: _Log
    step: _LoggedStep
    row: DataRow
    run: _GateRun
    decision: Decision


def _replay_calls(
    runs: Sequence[_GateRun], logs: Logs, pool: ScoringPool, progress: Callable[[], object] | None
) -> Iterator[_ReplayedCall]:
    # The pool reads ahead and keeps the order, so this holds the steps that are being scored.
    in_flight: deque[tuple[_Log, _LoggedStep, str]] = deque()

    def jobs() -> Iterator[Job]:
        for log in logs:
            for number, (step, key) in enumerate(_keyed_steps(log), 1):
                for job in filter(None, (run.job_for(log, number, step, pool) for run in runs)):
                    in_flight.append((log, step, key))
                    yield job
            if progress is not None:
                progress()

    for job, result in pool.scored(jobs()):
        log, step, key = in_flight.popleft()
        run = runs[job.scorer]
        yield _ReplayedCall(log, step, job.row, run, run.decide(log, step, key, job.row, result))


def _reads_parts(gate: Gate) -> bool:
    rubric = gate.rubric
    return rubric.output_type not in (None, str) or any(c.field for c in rubric.criteria)


def _as_text(value: Any) -> str:
    return value if isinstance(value, str) else json_line(value).decode()


def _saved_to_store(calls: Iterator[_ReplayedCall], store: "Store") -> Iterator[_ReplayedCall]:
    """Store each call. The last one of a conversation keeps the whole transcript."""
    from ..store._store import backend_of

    for call, following in pairwise(chain(calls, [None])):
        assert call is not None
        transcript = None
        if following is None or following.log is not call.log:
            whole = Conversation(call.log.messages).context()
            transcript = {key: whole[key] for key in ("messages", "tool_history")}
        backend_of(store).record_replayed(call.decision, call.run.gate, transcript)
        yield call
    store.flush()


def _line(call: _ReplayedCall) -> bytes:
    log, step, row, run, decision = call
    parts = criterion_results(decision.result)
    fields = {
        "id": row.id,
        "conversation": log.id,
        "turn": step.turn,
        "gate": run.name,
        "stage": step.stage,
        "tool": decision.tool,
        "output": row.output,
        "action": decision.action,
        "score": decision.result.score,
        "failed": [part.name for part in parts if part.status == "failed"],
    }
    return json_line(fields | row.context)


def _warnings(name: str, gate: GateReplay) -> Iterator[str]:
    if gate.errors:
        calls = counted(gate.errors, "call")
        yield f"{name} could not score {calls}, starting with {gate.first_error}"
    elif not gate.calls:
        yield f"the logs have no {SUBJECTS[gate.stage]} that {name} covers."
    elif unused := [criterion for criterion, count in gate.applied.items() if not count]:
        yield (
            f"in {name}, {listed(unused)} applied to no call; "
            "check the tools' names with `rubricgate lint --logs`."
        )


def _summary(gates: dict[str, GateReplay], logs: Logs) -> Replay:
    warnings = [line for name, gate in gates.items() for line in _warnings(name, gate)]
    stopped = sum(gate.stopped for gate in gates.values())
    calls_made = sum(gate.calls for gate in gates.values())
    advice = (
        f"In {counted(logs.count, 'conversation')}, the gates would have stopped {stopped:,} of "
        f"{counted(calls_made, 'call')}."
        if logs.count
        else "There are no conversations to replay; each row of the logs needs `messages`."
    )
    if logs.unreadable:
        advice += f" {counted(logs.unreadable, 'row')} could not be read."
    is_scored = all(gate.errors < gate.calls or not gate.calls for gate in gates.values())
    return Replay(
        conversations=logs.count,
        gates=gates,
        unreadable=logs.unreadable,
        unreadable_rows=tuple(logs.problems),
        complete=bool(logs.count) and not logs.unreadable and is_scored,
        warnings=tuple(warnings) if logs.count else (),
        advice=advice,
    )
