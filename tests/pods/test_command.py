"""What `allotd kubernetes` refuses before it connects to anything."""

import subprocess
import sys

import pytest
from click.testing import CliRunner

from allotd.cli.main import main
from allotd.kubernetes.template import read_template

KUBECONFIG = """
current-context: it
contexts: [{name: it, context: {cluster: it, user: it}}]
clusters: [{name: it, cluster: {server: "https://cluster.invalid"}}]
users: [{name: it, user: {token: hunter2}}]
"""


@pytest.fixture
def refusal(tmp_path, monkeypatch):
    monkeypatch.setattr("allotd.cli.serve.kubernetes._make_room_for_many_pods", lambda: None)
    monkeypatch.setattr("allotd.logs.set_up", lambda *_: None)

    def run(*flags, kubeconfig=KUBECONFIG, template="{}"):
        (tmp_path / "config").write_text(kubeconfig)
        (tmp_path / "pod.yaml").write_text(template)
        files = ["--kubeconfig", str(tmp_path / "config"), "--pod-template", str(tmp_path / "pod.yaml")]
        result = CliRunner().invoke(main, ["kubernetes", "--brokers", "kafka.invalid:9092", *files, *flags])
        assert result.exit_code == 2, result.exception
        return result.stderr

    return run


@pytest.mark.parametrize(
    ("template", "complaint"),
    [
        ("", "it has 0 documents"),
        ("spec: [", "is not YAML"),
        ("kind: Deployment", "Invalid enum value 'Deployment'"),
        ("volumes: []", "unknown field `volumes`"),
        ("spec: {nodeName: a}", "leave out spec.nodeName"),
        ("spec: {containers: [{image: a}]}", "leave out spec.containers[0].image"),
        ("spec: {containers: [{}, {}]}", "Put a sidecar in `initContainers`"),
        ("spec: {containers: [{env: [{name: A, value: 1}]}]}", "got `int` - at `spec.containers[0].env[0].value`"),
    ],
)
def test_a_bad_template(refusal, template, complaint):
    assert complaint in refusal(template=template)


def test_a_template_may_be_saved_on_windows_and_have_a_named_container(tmp_path):
    text = "---\napiVersion: v1\nkind: Pod\nspec:\n  volumes:\n  containers:\n  - {name: main, workingDir: /wörk}\n"
    for encoding in ("utf-8-sig", "utf-16"):
        (tmp_path / "pod.yaml").write_text(text, encoding, newline="\r\n")
        assert read_template(tmp_path / "pod.yaml").container == {"name": "task", "workingDir": "/wörk"}


@pytest.mark.parametrize(
    ("flags", "complaint"),
    [
        (["--namespace", "../x"], "the namespace is '../x'"),
        (["--namespace", ""], "the namespace is ''"),
        (["--cluster", "East"], "--cluster is 'East'"),
        (["--uid", "ml=0"], "neither may be 0"),
        (["--context", "other"], "Context 'other' not found"),
        (["--tenant", "ml"], "tenant"),
    ],
)
def test_a_bad_flag(refusal, flags, complaint):
    assert complaint in refusal(*flags)


@pytest.mark.parametrize(
    ("kubeconfig", "complaint"),
    [
        ("{}", "it has no 'clusters'"),
        (KUBECONFIG.replace("hunter2}", "hunter2"), "is not YAML"),
        (KUBECONFIG.replace('server: "https://cluster.invalid"', ""), "names no server"),
    ],
)
def test_a_bad_kubeconfig_is_named_and_not_quoted(refusal, kubeconfig, complaint):
    said = refusal(kubeconfig=kubeconfig)
    assert complaint in said and "hunter2" not in said


def test_the_library_is_loaded_only_when_the_command_runs():
    load_all = "from allotd.cli.main import COMMANDS, main; [main.get_command(None, name) for name in COMMANDS]"
    check = "import sys; assert not {'lightkube', 'httpx2'} & sys.modules.keys()"
    subprocess.run([sys.executable, "-c", f"{load_all}; {check}"], check=True)
