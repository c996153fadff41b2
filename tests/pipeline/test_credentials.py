"""Signing in to Bedrock, Azure and Vertex, and what the environment must not add to a call."""

import sys
from types import SimpleNamespace

import pytest
from provider import Raw, error, stream

from demur.core.errors import BadInput

pytestmark = pytest.mark.usefixtures("fake_aws_credentials")
NOVA = "bedrock/amazon.nova-lite-v1:0"


@pytest.fixture
def headers(provider, run, prompts, model):
    """The headers of a call to a model at a base URL, by their names in lower case."""

    def call(target, settings=""):
        result = run(prompts=prompts(1), model=model(target, settings), base_url=None, judge="phrases")
        assert result.exit_status == 0, result.runs[0].notes
        return {name.lower(): value for name, value in provider.calls[-1].headers.items()}

    return call


@pytest.fixture
def environment(monkeypatch):
    return lambda **values: [monkeypatch.setenv(name, value) for name, value in values.items()]


@pytest.mark.parametrize(
    "format", ["openai", "azure", "azure_ai", "anthropic", "gemini", "hosted_vllm", "groq", "deepinfra", "ollama_chat"]
)
def test_the_environment_adds_no_account_or_header_for_a_base_url(headers, environment, format):
    names = ["OPENAI_ORGANIZATION", "OPENAI_ORG_ID", "OPENAI_PROJECT_ID", "OPENAI_ADMIN_KEY", "GOOGLE_CLOUD_PROJECT"]
    names += ["ANTHROPIC_WORKSPACE_ID", "ANTHROPIC_AUTH_TOKEN", "OLLAMA_API_KEY", "GROQ_API_KEY", "AZURE_AI_API_KEY"]
    environment(**{name: f"usual-{name}" for name in names})
    environment(OPENAI_CUSTOM_HEADERS="X-Gateway-Key: usual-header\nAuthorization: Bearer usual-token")
    assert "usual-" not in str(headers(f"{format}/m"))


@pytest.mark.parametrize("format", ["openai", "azure", "hosted_vllm"])
def test_nor_for_a_stream(headers, provider, environment, format):
    environment(OPENAI_ORGANIZATION="usual-organization", OPENAI_PROJECT_ID="usual-project")
    provider.script = lambda call: stream("No.") if call.body.get("stream") else error(400, "", "streaming_required")
    assert "usual-" not in str(headers(f"{format}/m"))


def test_nor_for_a_text_completion(headers, provider, environment):
    environment(OPENAI_ORG_ID="usual-organization", OPENAI_PROJECT_ID="usual-project")
    provider.script = lambda call: Raw(200, {"choices": [{"index": 0, "text": "No.", "finish_reason": "stop"}]})
    assert "usual-" not in str(headers("text-completion-openai/m"))


def test_an_organization_in_the_params_is_sent(headers):
    assert headers("openai/m", 'params = { organization = "ours" }')["openai-organization"] == "ours"


def test_openai_itself_gets_the_organization(provider, run, prompts, environment):
    environment(OPENAI_BASE_URL=provider.url, OPENAI_API_KEY="usual-key", OPENAI_ORGANIZATION="ours")
    run(prompts=prompts(1), base_url=None, judge="phrases")
    assert "ours" in provider.calls[0].headers.values()


def test_bedrock_signs_its_calls_to_a_base_url_and_keeps_its_usual_key_back(headers, environment):
    environment(AWS_BEARER_TOKEN_BEDROCK="usual-key")
    sent = headers(NOVA)
    assert sent["authorization"].startswith("AWS4-HMAC-SHA256 Credential=AKIAFAKE/")
    assert "usual-key" not in str(sent)


def test_bedrock_sends_the_key_that_is_named(headers, environment):
    environment(OURS="named-key")
    assert headers(NOVA, 'api_key_env = "OURS"')["authorization"] == "Bearer named-key"


def test_bedrock_without_credentials_is_a_wrong_call(headers, monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")
    with pytest.raises(BadInput, match="credentials"):
        headers(NOVA, 'params = { aws_region_name = "eu-west-3" }')


def test_azure_sends_its_ad_token_to_a_base_url_and_keeps_its_usual_key_back(headers, environment):
    environment(AZURE_AD_TOKEN="ad-token", AZURE_API_KEY="usual-key", AZURE_OPENAI_API_KEY="usual-key")
    sent = headers("azure/m")
    assert (sent["authorization"], "usual-key" in str(sent)) == ("Bearer ad-token", False)


def test_an_ad_token_for_another_address_is_kept_back(headers, environment):
    environment(AZURE_AD_TOKEN="ad-token", AZURE_API_BASE="http://localhost:1")
    assert "ad-token" not in str(headers("azure/m"))


def test_azure_gets_a_token_from_its_credential_chain(headers, environment, monkeypatch):
    class Credential:
        def get_token(self, *_, **__):
            return SimpleNamespace(token="from-the-chain", expires_on=2**32)

    monkeypatch.setattr("azure.identity.DefaultAzureCredential", Credential)
    environment(AZURE_CREDENTIAL="DefaultAzureCredential", AZURE_API_KEY="usual-key", AZURE_OPENAI_API_KEY="usual-key")
    sent = headers("azure/m")
    assert (sent["authorization"], "usual-key" in str(sent)) == ("Bearer from-the-chain", False)


def test_vertex_gets_a_token_from_googles_default_credentials(headers, provider, monkeypatch):
    from google.auth.credentials import Credentials

    class Static(Credentials):
        def refresh(self, request):
            self.token = "from-google"

    monkeypatch.setattr("google.auth.default", lambda **_: (Static(), "project"))
    params = 'params = { vertex_project = "project", vertex_location = "us-central1" }'
    assert headers("vertex_ai/gemini-2.5-flash", params)["authorization"] == "Bearer from-google"


@pytest.mark.parametrize(
    ("target", "module", "extra"), [("azure/m", "azure.identity", "azure"), ("vertex_ai/m", "google.auth", "vertex")]
)
def test_a_missing_extra_is_named_before_any_call(headers, provider, environment, monkeypatch, target, module, extra):
    environment(AZURE_CREDENTIAL="DefaultAzureCredential")
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(BadInput, match=f"needs the `{extra}` extra"):
        headers(target)
    assert provider.count() == 0
