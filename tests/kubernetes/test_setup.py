"""The manifests, the manual's page, and what an operator is told of a setup that cannot work."""

import json
import re
import subprocess
import sys

import pytest
import yaml

from allotd.cli.serve.kubernetes import command
from tests.kubernetes.cluster import IMAGE, MANIFESTS, NAMESPACE
from tests.kubernetes.site import SECONDS

ROOT = MANIFESTS.parents[1]


def blocks(language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / "docs/kubernetes.md").read_text(), re.S)


@pytest.mark.parametrize(
    "request_",
    [
        ("POST", "/api/v1/namespaces/kube-system/pods"),
        ("POST", "/api/v1/namespaces/allotd-system/pods"),
        ("GET", f"/api/v1/namespaces/{NAMESPACE}/secrets/other"),
        ("GET", "/api/v1/namespaces/kube-system/pods/any/log"),
        ("DELETE", "/api/v1/nodes/none"),
    ],
)
def test_the_service_account_may_not(cluster, request_):
    assert cluster.request(*request_, {}, token=cluster.executors_token)[0] == 403


def test_the_manuals_overlay_is_accepted_and_its_template_runs_a_task(site, tmp_path):
    overlay, template = blocks("yaml")
    (tmp_path / "allotd").symlink_to(ROOT)
    (tmp_path / "executor").mkdir()
    (tmp_path / "executor/kustomization.yaml").write_text(overlay)
    (tmp_path / "executor/pod.yaml").write_text(template)
    site.cluster.kubectl("apply", "--kustomize", tmp_path / "executor", "--dry-run=server", "--warnings-as-errors")

    objects = list(yaml.safe_load_all(site.cluster.kubectl("kustomize", tmp_path / "executor")))
    settings, files = (each["data"] for each in objects if each["kind"] == "ConfigMap")
    (deployment,) = (each for each in objects if each["kind"] == "Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert {*settings, *(each["name"] for each in container["env"])} <= {option.envvar for option in command.params}
    assert container["image"].startswith("registry.example/")

    (site.here / "pod.yaml").write_text(files["pod.yaml"])
    site.start_executor()
    done = site.allotd("submit", "--image", IMAGE, "--wait", "--", "sh", "-c", "echo $HF_HOME; ls -d /data")
    assert (done.returncode, done.stdout) == (0, b"/data/models\n/data\n")


def test_a_kubeconfig_with_a_credential_plugin_logs_in_again_when_its_token_is_refused(site):
    """The first token is bound to a Secret, and so is withdrawn when that is deleted."""
    cluster, token_file = site.cluster, site.here / "token"
    secret = f"/api/v1/namespaces/allotd-system/secrets/{site.name}"
    cluster.call("POST", secret.rpartition("/")[0], {"metadata": {"name": site.name}})
    bound = ["--bound-object-kind=Secret", f"--bound-object-name={site.name}"]
    token_file.write_text(
        cluster.kubectl("create", "token", "allotd-kubernetes", "-n", "allotd-system", *bound).strip()
    )
    answer = f"import json; print(json.dumps({{'status': {{'token': open({str(token_file)!r}).read()}}}}))"
    plugin = {"apiVersion": "client.authentication.k8s.io/v1", "command": sys.executable, "args": ["-c", answer]}
    config = json.loads(cluster.executors_config.read_text())
    config["users"][0]["user"] = {"exec": plugin}
    (path := cluster.directory / site.name).write_text(json.dumps(config))

    executor = site.start_executor("--kubeconfig", path)
    token_file.write_text(cluster.executors_token)
    cluster.call("DELETE", secret)
    site.await_log(executor, "Unauthorized")
    assert site.submit("after").outcome(SECONDS).reason == "FINISHED"


@pytest.mark.parametrize(
    ("flags", "template", "complaint"),
    [
        (["--namespace", "default"], {}, "cannot use a Lease in default"),
        (["--selector", "a in ("], {}, "cannot list the nodes"),
        (["--host-ports"], {}, "violates PodSecurity"),
        (["--ports", "9-1"], {}, "it must be [low, high]"),
        ([], {"spec": {"volumez": []}}, 'unknown field "spec.volumez"'),
        ([], {"spec": {"containers": [{"volumeMounts": [{"name": "x", "mountPath": "/x"}]}]}}, 'Not found: "x"'),
    ],
)
def test_a_setup_that_cannot_work_is_refused_at_the_start(site, flags, template, complaint):
    (site.here / "pod.yaml").write_text(json.dumps(template))
    done = subprocess.run(site.command(*flags), env=site.environment, capture_output=True, text=True, timeout=SECONDS)
    assert done.returncode == 2 and complaint in done.stderr


def test_a_server_with_another_name_or_a_wrong_token_is_refused(site):
    wrong_token = site.cluster.write_kubeconfig(site.name, "wrong")
    config = json.loads(site.cluster.executors_config.read_text())
    config["clusters"][0]["cluster"]["tls-server-name"] = "other.invalid"
    (wrong_name := site.cluster.directory / site.name).write_text(json.dumps(config))
    for path, complaint in (wrong_token, "Unauthorized"), (wrong_name, "not valid for 'other.invalid'"):
        done = subprocess.run(site.command("--kubeconfig", path), capture_output=True, text=True, timeout=SECONDS)
        assert done.returncode == 2 and complaint in done.stderr
