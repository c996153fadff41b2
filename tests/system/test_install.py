"""The package as users install it, away from the checkout."""

import json
import shutil
import site
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest
from places import ROOT

MAPPED = ("flows", "tasks", "schemas", "deployments")
GIT = ["git", "-c", "user.name=Tests", "-c", "user.email=tests@example.invalid", "-c", "commit.gpgsign=false"]
WHERE = f"import demur, {', '.join(f'demur.{name}' for name in MAPPED)}, sys\n" + (
    "print(*(module.__file__ for name, module in sys.modules.items() if name.startswith('demur')), sep='\\n')"
)


def call(*command, **options):
    ended = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """A repository of the files as they are now, so that nothing is built in the checkout."""
    folder = tmp_path_factory.mktemp("repository")
    litter = shutil.ignore_patterns("__pycache__", "*.egg-info")
    for name in ("src", *MAPPED):
        shutil.copytree(ROOT / name, folder / name, symlinks=True, ignore=litter)
    for file in filter(Path.is_file, ROOT.glob("[!.]*")):
        shutil.copy(file, folder)
    for step in (["init"], ["add", "."], ["commit", "-m", "All"]):
        call(*GIT, *step, cwd=folder)
    return folder


def wheel_from_the_sdist(repository, folder):
    call(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, repository)
    (wheel,) = folder.glob("*.whl")
    return wheel


def git_url(repository, _):
    return f"git+{repository.as_uri()}"


@pytest.mark.parametrize("source", [wheel_from_the_sdist, git_url])
def test_the_installed_copy_runs_in_a_folder_with_its_own_flows_and_tasks(
    source, repository, tmp_path, server, provider, flags
):
    venv.create(environment := tmp_path / "environment", symlinks=True)
    packages = Path(sysconfig.get_path("purelib", "venv", {"base": environment}))
    # The folders that a .pth file names lend their packages, but their own .pth files, and so the checkout, stay out.
    (packages / "dependencies.pth").write_text("\n".join(site.getsitepackages()))
    python = environment / "bin/python"
    alone = ["--no-deps", "--no-build-isolation", "--no-index", "--ignore-installed", "--no-cache-dir"]
    call(python, "-m", "pip", "--disable-pip-version-check", "install", *alone, source(repository, tmp_path / "dist"))

    for name in MAPPED:
        (tmp_path / name).mkdir()
        (tmp_path / name / "__init__.py").write_text("raise SystemExit('The wrong package was imported.')")
    assert all(Path(file).is_relative_to(packages) for file in call(python, "-c", WHERE).splitlines())
    shipped = {file.relative_to(packages) for file in (packages / "demur").rglob("*")}
    written = {file.relative_to(repository / "src") for file in (repository / "src/demur").rglob("*")}
    assert written <= shipped

    # `python -m` puts the working folder first on the import path, and the command does not.
    program = [environment / "bin/demur"] if source is git_url else [python, "-m", "demur"]
    result = json.loads(call(*program, "run", "starter", *flags, "--json"))
    assert {run["subset"]: run["status"] for run in result["runs"]} == {"original": "complete", "contrast": "complete"}
    assert provider.count("m") == provider.count("judge") == sum(run["samples"] for run in result["runs"]) > 0
