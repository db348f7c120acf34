"""Anthropic's, Google's and Amazon's real clients, against a provider on loopback that fails."""

import threading
from http.server import ThreadingHTTPServer

import pytest

from rubricgate.judge import Judge

from .conftest import Handler, judged_by

AWS = {"region_name": "us-east-1", "aws_access_key_id": "x", "aws_secret_access_key": "x"}
CLAUDE_ON_AWS = "global.anthropic.claude-sonnet-4-6"


class Failing(Handler):
    protocol_version = "HTTP/1.0"  # Leaves no connection open in the clients that tests discard.

    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.server.requests += 1
        status = self.server.status
        name = {429: "ThrottlingException", 503: "ServiceUnavailableException"}.get(status, "Bad")
        error = {"code": status, "type": "api_error", "status": name, "message": "no"}
        self.send(status, {"type": "error", "error": error}, {"x-amzn-errortype": name})


@pytest.fixture
def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Failing) as server:
        server.url, server.requests = f"http://127.0.0.1:{server.server_port}", 0
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


def pydantic_ai_anthropic(url, **settings):
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    provider = AnthropicProvider(base_url=url, api_key="x")
    return AnthropicModel("claude-sonnet-5-5", provider=provider, settings=settings)


def pydantic_ai_google(url, **settings):
    pytest.importorskip("google.genai")
    from pydantic_ai.models.google import GoogleModel
    from pydantic_ai.providers.google import GoogleProvider

    provider = GoogleProvider(base_url=url, api_key="x")
    return GoogleModel("gemini-3.8-flash", provider=provider, settings=settings)


def pydantic_ai_bedrock(url):
    pytest.importorskip("boto3")
    from pydantic_ai.models.bedrock import BedrockConverseModel
    from pydantic_ai.providers.bedrock import BedrockProvider

    return BedrockConverseModel(CLAUDE_ON_AWS, provider=BedrockProvider(base_url=url, **AWS))


def langchain_anthropic(url, **settings):
    model = pytest.importorskip("langchain_anthropic").ChatAnthropic
    return model(model="claude-sonnet-5-5", base_url=url, api_key="x", **settings)


def langchain_google(url, **settings):
    model = pytest.importorskip("langchain_google_genai").ChatGoogleGenerativeAI
    return model(model="gemini-3.8-flash", base_url=url, api_key="x", **settings)


def langchain_bedrock(url):
    model = pytest.importorskip("langchain_aws").ChatBedrockConverse
    return model(model=CLAUDE_ON_AWS, base_url=url, **AWS)


@pytest.mark.parametrize(
    "make",
    [
        pydantic_ai_anthropic,
        pydantic_ai_google,
        pydantic_ai_bedrock,
        langchain_anthropic,
        langchain_google,
        langchain_bedrock,
    ],
)
def test_one_layer_retries_and_only_what_may_pass(make, provider):
    rubric = judged_by(Judge(make(provider.url)))
    for status, requests in [(503, 3), (429, 3), (400, 1)]:
        provider.status, provider.requests = status, 0
        assert f"HTTP {status}" in rubric.score("text").criteria["tone"].reason
        assert provider.requests == requests


def test_the_users_boto_client_keeps_its_own_retries(provider, monkeypatch):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "2")
    model, provider.status = pydantic_ai_bedrock(provider.url), 503
    judged_by(Judge(model, retries=0)).score("text")
    assert provider.requests == 1
    with pytest.raises(model.client.exceptions.ServiceUnavailableException):
        model.client.converse(modelId=CLAUDE_ON_AWS, messages=[])
    assert provider.requests == 3


@pytest.mark.parametrize(
    ("make", "setting", "low", "high"),
    [
        (pydantic_ai_anthropic, "anthropic_effort", "low", "high"),
        (
            pydantic_ai_google,
            "google_thinking_config",
            {"thinking_level": "low"},
            {"thinking_level": "high"},
        ),
        (langchain_anthropic, "effort", "low", "high"),
        (langchain_anthropic, "output_config", {"effort": "low"}, {"effort": "high"}),
        (langchain_google, "thinking_level", "low", "high"),
        (langchain_google, "thinking_budget", 0, 1024),
    ],
)
def test_how_hard_a_model_thinks_is_in_the_fingerprint(make, setting, low, high):
    models = [
        make("http://127.0.0.1:1", **given) for given in ({}, {setting: low}, {setting: high})
    ]
    assert len({judged_by(Judge(model)).fingerprint for model in models}) == 3
