"""Runs the code and the commands that the README and the manual show."""

import contextlib
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml
from support import PATIENCE, ROOT, free_address, program, ready, until

# They need the network, a container engine or Kubernetes.
NOT_RUN = re.compile(r"^(python3 -m venv|pip|mkdir|export|docker|kubectl|helm|make) .*\n", re.M)
CACHE = Path(os.environ.get("XDG_CACHE_HOME", Path.home() / ".cache")) / "duely"


def blocks(text, language):
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.M | re.S)


def write_files(text, directory):
    """A block that begins with a file's name, in a comment, is that file."""
    for block in blocks(text, "(?:python|yaml)"):
        (directory / block.partition("\n")[0].removeprefix("# ")).write_text(block)


def shell(commands, directory, **variables):
    """Checks that each `# prints:` comes true, in order."""
    path = f"{Path(sys.executable).parent}:{program('duely').parent}:{os.environ['PATH']}"
    with (directory / "shell.log").open("w") as log:
        process = subprocess.Popen(
            ["bash", "-e", "-o", "pipefail", "-c", NOT_RUN.sub("", commands)],
            cwd=directory,
            env=os.environ | {"PATH": path} | variables,
            stdout=log,
            stderr=log,
            start_new_session=True,
        )
    try:
        process.wait(2 * PATIENCE)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        output = rest = (directory / "shell.log").read_text()
        print(output)
    assert process.returncode == 0
    for expected in re.findall(r"# prints: (.*)", commands):
        assert expected in rest
        rest = rest.partition(expected)[2]
    return output


@pytest.fixture
def tutorial(tmp_path):
    text = (ROOT / "docs/tutorial.md").read_text()
    write_files(text, tmp_path)
    return text.split("## Deploy it")


def test_the_readme_s_first_job(duely_server, tmp_path):
    text = (ROOT / "README.md").read_text()
    write_files(text, tmp_path)
    (tmp_path / "target").mkdir()
    (tmp_path / "target/debug").symlink_to(program("duely").parent)
    assert shell("".join(blocks(text, "sh")), tmp_path).endswith("Hello, Ada!\n")


def test_the_tutorial_on_a_laptop(tutorial, duely_server, tmp_path):
    output = shell("".join(blocks(tutorial[0], "sh")), tmp_path)
    assert output.count("Traceback (most recent call last)") >= 3


def test_the_tutorial_s_pods(tutorial, spawn, tmp_path):
    helm = [CACHE / "kubernetes/bin/helm", "template", "duely", ROOT / "deploy/helm/duely"]
    rendered = subprocess.check_output([*helm, "-n", "duely", "-f", tmp_path / "values.yaml"])
    workloads = {found["kind"]: found for found in yaml.safe_load_all(rendered) if found}
    address, probes, secrets = free_address(), free_address(), {"duely-admin": "a" * 32}
    here = {
        "[::]:7420": address,
        "duely-gateway.duely.svc:7420": address,
        "$(POD_IP)": address,
        "[::]:7421": probes,
        "/var/lib/duely": str(tmp_path / "data"),
    }

    def local(text):
        for there, replacement in here.items():
            text = text.replace(there, replacement)
        return text

    def start(kind):
        pod = workloads[kind]["spec"]["template"]["spec"]
        [container] = pod["containers"]
        paths = {mount["name"]: mount["mountPath"] for mount in container["volumeMounts"]}
        for volume in pod["volumes"]:
            if "secret" in volume:
                folder = tmp_path / volume["name"]
                folder.mkdir()
                (folder / "token").write_text(secrets[volume["secret"]["secretName"]])
                here[paths[volume["name"]]] = str(folder)
        variables = {}
        for variable in container["env"]:
            secret = variable.get("valueFrom", {}).get("secretKeyRef")
            value = secrets[secret["name"]] if secret else variable.get("value", "pod")
            variables[variable["name"]] = local(value)
        name, *arguments = container["command"] + container.get("args", [])
        found = {"duely": program("duely"), "python": sys.executable}[name]
        return spawn(found, *map(local, arguments), **variables)

    start("StatefulSet")
    until(lambda: ready(address))
    admin = {"DUELY_SERVER": address, "DUELY_TOKEN": secrets["duely-admin"]}
    *_, commands = blocks(tutorial[1], "sh")
    [make_token] = re.findall(r'\n  --from-literal=token="\$\((.*)\)"', commands)
    secrets["duely-worker"] = shell(make_token, tmp_path, **admin).split()[-1]
    worker = start("Deployment")
    until(lambda: ready(probes))
    shell(re.sub(r"\\\n", "", commands), tmp_path, **admin)
    worker.terminate()
    assert worker.wait(PATIENCE) == 0


def test_the_python_page(duely_server):
    examples, page = blocks((ROOT / "docs/python.md").read_text(), "python"), {"__name__": "page"}
    [client_example] = [example for example in examples if "Client()" in example]
    for example in examples:
        if example is not client_example:
            exec(example, page)
    page["test_settle"]()
    page["test_fulfil"]()
    page["test_charge"](duely_server)
    exec(client_example, page)
    client = page["client"]
    assert (page["receipt"], client.run(page["later"].id).state) == ("receipt 42", "cancelled")
    assert client.call("refund", {"id": 1, "cents": 2}) > 0
    booking = page["Workflow"](page["book"], {"id": 1, "cents": 2})
    booking.approve(by="ann")
    assert booking.result() == [{"id": "pay-1"}, [{"by": "ann", "note": ""}]]
    assert client.call("squares", 4) == 14
    assert client.call("nightly") == {"extract": [1, 2, 3], "load": 3}
    [shipment] = page["on_payment"](client, page["Order"](7, 500), "pay-7")
    assert client.wait(shipment).state == "succeeded"


def test_the_move_from_celery(duely_server, script):
    _, example = blocks((ROOT / "docs/migrating.md").read_text(), "python")
    definitions, _, submission = example.rpartition("\n\n")
    program = script(
        "from dataclasses import dataclass\n"
        "from duely import App, Client, Context\n"
        f"app = App('shop')\n{definitions}\n"
        "with app.worker() as worker:\n"
        "    worker.wait_ready()\n"
        f"    print(Client().wait({submission.strip().replace('600', '0')}.id))\n"
    )
    assert program.wait(PATIENCE) == 0 and "of send_receipt: succeeded" in program.output
