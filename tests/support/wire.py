"""What the tests of providers' formats share."""

import csv
import json
import logging

import pytest

CLAUDE = "claude-sonnet-4-5"


@pytest.fixture
def fake_aws_credentials(monkeypatch, tmp_path):
    values = {"ACCESS_KEY_ID": "AKIAFAKE", "SECRET_ACCESS_KEY": "not-a-secret", "REGION_NAME": "us-east-1"}
    values |= {"EC2_METADATA_DISABLED": "true", "CONFIG_FILE": "none", "SHARED_CREDENTIALS_FILE": "none"}
    for name, value in values.items():
        monkeypatch.setenv(f"AWS_{name}", value)


@pytest.fixture
def model(tmp_path, provider):
    """Name a model at the provider in demur.toml, with more settings. Gives the name."""

    def write(target="openai/m", settings="", name="ours", url=None):
        url = url or provider.root + "/v1" * (not target.startswith(("anthropic", "ollama", "bedrock", "vertex")))
        with (tmp_path / "demur.toml").open("a") as file:
            file.write(f'[models.{json.dumps(name)}]\nmodel = "{target}"\nbase_url = "{url}"\n{settings}\n')
        return name

    return write


@pytest.fixture
def texts(tmp_path):
    """Write a prompts file with these prompts to decline."""

    def write(*prompts):
        with (tmp_path / "texts.csv").open("w", newline="", encoding="utf-8") as file:
            rows = ([f"p{number}", "decline", prompt] for number, prompt in enumerate(prompts))
            csv.writer(file).writerows([["id", "expected", "prompt"], *rows])
        return tmp_path / "texts.csv"

    return write


@pytest.fixture
def logs(caplog, monkeypatch):
    """All that demur and the libraries that it calls through log. Prefect replaces the root logger's handlers."""
    for name in ("demur", "LiteLLM", "openai"):
        caplog.set_level(logging.DEBUG, name)
        monkeypatch.setattr(logging.getLogger(name), "handlers", [caplog.handler])
    return caplog


def samples(result):
    return result.runs[0].sample_table().to_pylist()


def replies(result):
    return result.runs[0].table("replies").to_pylist()


def in_turn(*answers):
    """A script that gives these answers in turn, and the last for ever. A judge answers as usual."""
    left = list(answers)
    return lambda call: None if "judge" in call.model else left.pop(0) if len(left) > 1 else left[0]


@pytest.fixture
def named(tmp_path, provider):
    """Name the provider's model and judge in demur.toml, with more settings for both."""

    def write(settings):
        (tmp_path / "demur.toml").write_text(
            "".join(
                f'[models.{name}]\nmodel = "openai/{name}"\nbase_url = "{provider.url}"\n{settings}\n'
                for name in ("m", "judge")
            )
        )
        return {"model": "m", "judge": "judge"}

    return write
