import json
import shutil
from pathlib import Path

import pytest

from allotd.testing import ScratchPool
from tests.kubernetes.cluster import NAMESPACE, NODE, Cluster
from tests.kubernetes.site import DATA, GPUS, Site

TENANTS = {"ml": {"user": "mlsvc"}, "web": {}}


@pytest.fixture(scope="session")
def cluster(tmp_path_factory):
    with Cluster(tmp_path_factory.mktemp("cluster")) as started:
        started.start_node()
        # The kubelet counts these as it would real ones, and gives a container nothing for them.
        started.call("PATCH", f"/api/v1/nodes/{NODE}/status", {"status": {"capacity": {"nvidia.com/gpu": str(GPUS)}}})
        for namespace in (NAMESPACE, *map(started.add_tenant, TENANTS)):
            add_volume(started, namespace)
        log_in_as_a_pod(started)
        yield started


def add_volume(cluster, namespace):
    """The claim `data`, which the pod template mounts. Tests see it as a directory."""
    (DATA / namespace).mkdir(parents=True)
    (DATA / namespace).chmod(0o777)
    size, modes = {"storage": "1Gi"}, ["ReadWriteMany"]
    volume = {"capacity": size, "accessModes": modes, "hostPath": {"path": str(DATA / namespace)}}
    cluster.call("POST", "/api/v1/persistentvolumes", {"metadata": {"name": namespace}, "spec": volume})
    claims = f"/api/v1/namespaces/{namespace}/persistentvolumeclaims"
    claim = {"volumeName": namespace, "accessModes": modes, "resources": {"requests": size}}
    cluster.call("POST", claims, {"metadata": {"name": "data"}, "spec": claim})
    cluster.await_that("controllers", lambda: cluster.call("GET", f"{claims}/data")["status"]["phase"] == "Bound")


def log_in_as_a_pod(cluster):
    """So the executor has the manifest's service account, and no other rights. This /run is the tests' own."""
    account = Path("/var/run/secrets/kubernetes.io/serviceaccount")
    account.mkdir(parents=True)
    (account / "token").write_text(cluster.executors_token)
    (account / "namespace").write_text("allotd-system")
    shutil.copy(cluster.certificate, account / "ca.crt")


@pytest.fixture(scope="session")
def pool(allotd_brokers, tmp_path_factory):
    with ScratchPool(allotd_brokers, tmp_path_factory.mktemp("logs")) as scratch:
        scratch.start_worker()
        for id, fields in TENANTS.items():
            scratch.add_tenant(id, **fields)
        yield scratch


@pytest.fixture
def site(cluster, pool, tmp_path):
    """Each test ends by finding that no pod is left, and that no attempt was started twice."""
    template = {
        "spec": {
            "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}],
            "containers": [{"volumeMounts": [{"name": "data", "mountPath": "/data"}]}],
        }
    }
    (tmp_path / "pod.yaml").write_text(json.dumps(template))
    with Site(cluster, pool, tmp_path) as opened:
        yield opened
        opened.check_the_end()
