"""Each SDK's real client, pointed at the scripted provider. One entry a row of docs/sdks.md."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import pytest

from . import wire

QUESTION = [{"role": "user", "content": "q"}]
ASK = {"model": "m", "messages": QUESTION}
ALL = ("stop", "length", "tool_call", "content_filter", "refusal")
# LiteLLM causes the first two, and LangChain the last, for a call to a tool that was not bound.
SDK_WARNINGS = pytest.mark.filterwarnings(
    "ignore:.*using the `ReadOnly` qualifier",
    "ignore:Accessing the 'model_.*fields' attribute",
    "ignore:Received unexpected tool content block",
)


@dataclass(frozen=True)
class Sdk:
    row: str
    wire: Callable
    endings: tuple[str, ...]
    whole: Callable | None
    stream: Callable | None
    variant: str = ""


@cache
def openai(url):
    return pytest.importorskip("openai").OpenAI(base_url=url, api_key="x", max_retries=0)


@cache
def azure(url):
    return pytest.importorskip("openai").AzureOpenAI(
        azure_endpoint=url, api_key="x", api_version="2024-10-21", max_retries=0
    )


@cache
def anthropic(url):
    return pytest.importorskip("anthropic").Anthropic(base_url=url, api_key="x", max_retries=0)


@cache
def gemini(url):
    return pytest.importorskip("google.genai").Client(api_key="x", http_options={"base_url": url})


@cache
def ollama(url):
    return pytest.importorskip("ollama").Client(host=url)


@cache
def bedrock(url):
    keys = {"aws_access_key_id": "x", "aws_secret_access_key": "x", "region_name": "us-east-1"}
    return pytest.importorskip("boto3").client("bedrock-runtime", endpoint_url=url, **keys)


@cache
def mistral(url):
    return pytest.importorskip("mistralai.client").Mistral(api_key="x", server_url=url)


@cache
def chat_openai(url, **options):
    model = pytest.importorskip("langchain_openai").ChatOpenAI
    return model(model="m", base_url=url, api_key="x", max_retries=0, **options)


@cache
def chat_anthropic(url):
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return model(model="m", base_url=url, api_key="x", max_tokens=9, max_retries=0)


@cache
def graph(url):
    langgraph = pytest.importorskip("langgraph.graph")
    builder = langgraph.StateGraph(langgraph.MessagesState)
    builder.add_node("ask", lambda state: {"messages": chat_openai(url).invoke(state["messages"])})
    return builder.add_edge(langgraph.START, "ask").compile()


@cache
def llama(url):
    model = pytest.importorskip("llama_index.llms.openai").OpenAI
    return model(model="gpt-4o", api_base=url, api_key="x", max_retries=0)


def llama_question():
    return [pytest.importorskip("llama_index.core.llms").ChatMessage("q")]


def litellm(url, **options):
    module = pytest.importorskip("litellm")
    module.telemetry = False
    return module.completion("openai/m", QUESTION, api_base=url, api_key="x", **options)


def converse(url, method="converse"):
    messages = [{"role": "user", "content": [{"text": "q"}]}]
    return getattr(bedrock(url), method)(modelId="m", messages=messages)


def interact(url, **options):
    return gemini(url).interactions.create(model="m", input="q", **options)


def opened(manager):
    with manager as stream:
        yield from stream


def with_async_openai(url, use):
    async def run():
        async with pytest.importorskip("openai").AsyncOpenAI(base_url=url, api_key="x") as client:
            return await use(client)

    return asyncio.run(run())


def pydantic_model(client):
    provider = pytest.importorskip("pydantic_ai.providers.openai").OpenAIProvider(
        openai_client=client
    )
    return pytest.importorskip("pydantic_ai.models.openai").OpenAIChatModel("m", provider=provider)


def pydantic_response(url):
    ask = pytest.importorskip("pydantic_ai.direct").model_request
    request = pytest.importorskip("pydantic_ai.messages").ModelRequest.user_text_prompt("q")
    return with_async_openai(url, lambda client: ask(pydantic_model(client), [request]))


def pydantic_run(url):
    agent = pytest.importorskip("pydantic_ai").Agent
    return with_async_openai(url, lambda client: agent(pydantic_model(client)).run("q"))


def openai_agent(client, **options):
    agents = pytest.importorskip("agents")
    return agents.Agent(name="a", model=agents.OpenAIResponsesModel("m", client), **options)


def agents_run(url, **options):
    runner = pytest.importorskip("agents").Runner
    return with_async_openai(url, lambda client: runner.run(openai_agent(client, **options), "q"))


def agents_events(url):
    async def events(client):
        run = pytest.importorskip("agents").Runner.run_streamed(openai_agent(client), "q")
        return [event async for event in run.stream_events()]

    return iter(with_async_openai(url, events))


def _langchain(variant, format, endings, model):
    return Sdk(
        "LangChain",
        format,
        endings,
        lambda url: model(url).invoke("q"),
        lambda url: model(url).stream("q"),
        variant=variant,
    )


_CLAUDE = ("stop", "length", "tool_call", "refusal")
_USAGE = {"stream_options": {"include_usage": True}}

SDKS = [
    Sdk(
        "OpenAI Chat Completions",
        wire.chat,
        ALL,
        lambda url: openai(url).chat.completions.create(**ASK),
        lambda url: openai(url).chat.completions.create(**ASK, stream=True),
    ),
    Sdk(
        "OpenAI Chat Completions",
        wire.chat,
        ALL,
        None,
        lambda url: opened(openai(url).chat.completions.stream(**ASK)),
        variant="helper",
    ),
    Sdk(
        "Azure OpenAI",
        wire.azure,
        ALL,
        lambda url: azure(url).chat.completions.create(**ASK),
        lambda url: azure(url).chat.completions.create(**ASK, stream=True),
    ),
    Sdk(
        "OpenAI Responses",
        wire.responses,
        ALL,
        lambda url: openai(url).responses.create(model="m", input="q"),
        lambda url: openai(url).responses.create(model="m", input="q", stream=True),
    ),
    Sdk(
        "OpenAI Responses",
        wire.responses,
        ALL,
        None,
        lambda url: opened(openai(url).responses.stream(model="m", input="q")),
        variant="helper",
    ),
    Sdk(
        "Anthropic",
        wire.claude,
        _CLAUDE,
        lambda url: anthropic(url).messages.create(**ASK, max_tokens=9),
        lambda url: anthropic(url).messages.create(**ASK, max_tokens=9, stream=True),
    ),
    Sdk(
        "Anthropic",
        wire.claude,
        _CLAUDE,
        None,
        lambda url: opened(anthropic(url).messages.stream(**ASK, max_tokens=9)),
        variant="helper",
    ),
    Sdk(
        "Gemini",
        wire.gemini,
        ALL[:4],
        lambda url: gemini(url).models.generate_content(model="m", contents="q"),
        lambda url: gemini(url).models.generate_content_stream(model="m", contents="q"),
    ),
    Sdk(
        "Gemini Interactions",
        wire.interaction,
        ALL[:3],
        interact,
        lambda url: interact(url, stream=True),
    ),
    Sdk(
        "Bedrock",
        wire.bedrock,
        ALL[:4],
        converse,
        lambda url: iter(converse(url, "converse_stream")["stream"]),
    ),
    Sdk(
        "Ollama",
        wire.ollama,
        ALL[:3],
        lambda url: ollama(url).chat(**ASK),
        lambda url: ollama(url).chat(**ASK, stream=True),
    ),
    Sdk(
        "Mistral",
        wire.chat,
        ALL[:3],
        lambda url: mistral(url).chat.complete(**ASK),
        lambda url: mistral(url).chat.stream(**ASK),
    ),
    Sdk("LiteLLM", wire.chat, ALL, litellm, lambda url: litellm(url, stream=True, **_USAGE)),
    _langchain("chat", wire.chat, ALL, chat_openai),
    _langchain("responses", wire.responses, ALL, lambda u: chat_openai(u, use_responses_api=True)),
    _langchain("anthropic", wire.claude, _CLAUDE, chat_anthropic),
    Sdk(
        "LangGraph",
        wire.chat,
        ALL,
        lambda url: graph(url).invoke({"messages": QUESTION}),
        lambda url: (m for m, _ in graph(url).stream({"messages": "q"}, stream_mode="messages")),
    ),
    Sdk(
        "LangGraph",
        wire.chat,
        ALL,
        lambda url: graph(url).invoke({"messages": QUESTION}, version="v2"),
        None,
        variant="GraphOutput",
    ),
    Sdk("pydantic-ai", wire.chat, ALL, pydantic_response, None),
    Sdk("pydantic-ai", wire.chat, ALL[:2], pydantic_run, None, variant="run"),
    Sdk("OpenAI Agents", wire.responses, ALL[:1], agents_run, agents_events),
    Sdk(
        "LlamaIndex",
        wire.chat,
        ALL,
        lambda url: llama(url).chat(llama_question()),
        lambda url: llama(url).stream_chat(llama_question()),
    ),
]
