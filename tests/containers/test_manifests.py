import json
import re

import pytest
import yaml

from allotd.cli.serve.run import command as run
from tests.containers.conftest import ROOT
from tests.containers.podman import output_of


def objects_in(directory):
    return {each["kind"]: each for each in yaml.safe_load_all(output_of(["kustomize", "build", directory]))}


@pytest.fixture(scope="module")
def objects():
    return objects_in(ROOT / "deploy/kubernetes")


def test_compose_publishes_on_loopback_only_and_checks_every_service(podman):
    config = ["docker-compose", "--file", ROOT / "docker-compose.yml", "config", "--format=json"]
    services = json.loads(output_of(config, podman.env))["services"]
    assert set(services) == {"kafka", "leader", "standby"}
    assert {port["host_ip"] for service in services.values() for port in service["ports"]} == {"127.0.0.1"}
    assert all(service["healthcheck"]["test"] for service in services.values())


def test_the_budget_and_the_service_select_the_workers(objects):
    labels = objects["Deployment"]["spec"]["template"]["metadata"]["labels"]
    budget = objects["PodDisruptionBudget"]["spec"]
    assert budget["selector"]["matchLabels"] == objects["Service"]["spec"]["selector"] == labels
    assert 0 < budget["minAvailable"] < objects["Deployment"]["spec"]["replicas"]


def test_every_variable_is_a_setting(objects):
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    variables = {*objects["ConfigMap"]["data"], *(variable["name"] for variable in container["env"])}
    assert variables <= {option.envvar for option in run.params} | {"ALLOTD_PAGE_PASSWORD"}  # a secret has no flag


def test_every_probe_is_answered(objects, allotd_pool):
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    for probe in ("startupProbe", "livenessProbe", "readinessProbe"):
        assert allotd_pool.workers[0].get(container[probe]["httpGet"]["path"])[0] == 200


def test_the_guides_overlay_builds(tmp_path):
    (overlay,) = re.findall(r"```yaml\n(.*?)```", (ROOT / "docs/deploy.md").read_text(), re.S)
    (tmp_path / "allotd").symlink_to(ROOT)
    (tmp_path / "batch").mkdir()
    (tmp_path / "batch/kustomization.yaml").write_text(overlay)
    objects = objects_in(tmp_path / "batch")
    (container,) = objects["Deployment"]["spec"]["template"]["spec"]["containers"]
    assert container["image"].startswith("registry.example/")
    assert objects["ConfigMap"]["data"]["ALLOTD_POOL"] == "batch"
