"""The SDK installs in each way, with no protoc, and its generated code is current."""

import importlib
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2
from support import ROOT, SDK


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_the_generated_modules_match_the_protos(tmp_path):
    protos = ROOT / "proto"
    files = [*protos.glob("duely/v1/*.proto"), *protos.glob("duely/worker/*/*.proto")]
    run("protoc", "-I", protos, "-o", tmp_path / "set", *files)
    expected = descriptor_pb2.FileDescriptorSet.FromString((tmp_path / "set").read_bytes()).file
    assert len(expected) == len(files) > 0
    for file in expected:
        module = importlib.import_module(
            file.name.removesuffix(".proto").replace("/", ".") + "_pb2"
        )
        found = descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
        for message in (*file.message_type, *found.message_type):
            drop_json_names(message)
        assert found == file, f"{file.name} has changed; run: make python-protos"


def drop_json_names(message):
    for field in message.field:
        field.ClearField("json_name")
    for nested in message.nested_type:
        drop_json_names(nested)


@pytest.mark.parametrize("way", ["folder", "wheel", "git"])
def test_it_installs(way, tmp_path):
    repository, target, tools = tmp_path / "repository", tmp_path / "target", tmp_path / "bin"
    source = folder = repository / "sdks/python"
    shutil.copytree(SDK, folder, ignore=shutil.ignore_patterns("__pycache__", ".*"))
    tools.mkdir()
    (tools / "git").symlink_to(shutil.which("git"))
    only_git = os.environ | {"PATH": str(tools)}
    pip, offline = (
        [sys.executable, "-m", "pip"],
        ["--no-deps", "--no-build-isolation", "--no-index"],
    )
    if way == "wheel":
        run(*pip, "wheel", *offline, "-w", tmp_path, folder, env=only_git)
        [source] = tmp_path.glob("duely-*-py3-none-any.whl")
    elif way == "git":
        git = ["git", "-C", repository, "-c", "user.name=test", "-c", "user.email=test@example.com"]
        for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Add the SDK"]):
            run(*git, *step)
        source = f"git+{repository.as_uri()}#subdirectory=sdks/python"
    run(*pip, "install", *offline, "--target", target, source, env=only_git)

    code = "import duely.testing as t; print(t.__file__, t.run_handler(lambda ctx: 42).value)"
    file, value = run(sys.executable, "-c", code, cwd=target).split()
    assert Path(file).resolve().is_relative_to(target.resolve()) and value == "42"
    assert (target / "duely/py.typed").exists() and (target / "duely/v1/api_pb2.pyi").exists()
