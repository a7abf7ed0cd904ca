"""A real control plane, and a real node for it. Both expect the namespaces that the script `isolated` sets up."""

import hashlib
import http.client
import io
import json
import os
import secrets
import shutil
import ssl
import subprocess
import tarfile
from pathlib import Path

from allotd.broker.processes import ChildProcess
from tests.broker.processes import eventually

MANIFESTS = Path(__file__).parents[2] / "deploy/kubernetes-executor"
NAMESPACE = "allotd-tasks"
IMAGE = "localhost/busybox:1"
NODE, NODE_ADDRESS = "node", "192.0.2.1"
API_PORT = 6443
SERVER = f"https://127.0.0.1:{API_PORT}"


def tools():
    assert "ALLOTD_TEST_KUBERNETES" in os.environ, "run this with `make kubernetes`, which isolates the cluster"
    return Path(os.environ["ALLOTD_TEST_KUBERNETES"])


def program(name):
    return str(tools() / "conda/bin" / name)


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, timeout=120, **options)
    assert done.returncode == 0, f"{command}: {done.stdout}{done.stderr}"
    return done.stdout


def node_object(name, resources, labels=None, **spec):
    """One that has no kubelet."""
    status = {"capacity": {"pods": "110"} | resources, "conditions": [{"type": "Ready", "status": "True"}]}
    return {"metadata": {"name": name, "labels": labels or {}}, "spec": spec, "status": status}


class Cluster:
    """etcd, an API server and a few controllers, with the executor's manifests applied."""

    def __init__(self, directory):
        self.directory = directory
        self.certificate = directory / "certificate"
        self.admin_token = secrets.token_hex(16)
        self.processes = {}

    def __enter__(self):
        here = self.directory
        try:
            run(
                *("openssl", "req", "-x509", "-newkey", "rsa:2048", "-nodes", "-subj", "/CN=cluster"),
                *("-addext", "subjectAltName=IP:127.0.0.1", "-keyout", here / "key", "-out", self.certificate),
            )
            self.tls = ssl.create_default_context(cafile=self.certificate)
            (here / "tokens").write_text(f"{self.admin_token},admin,admin,system:masters\n")
            self.admin_config = self.write_kubeconfig("admin", self.admin_token)
            self.start("etcd", program("etcd"), f"--data-dir={here}/etcd", "--listen-client-urls=http://127.0.0.1:2379",
                       "--advertise-client-urls=http://127.0.0.1:2379")  # fmt: skip
            self.start_api_server()
            controllers = "serviceaccount,persistentvolume-binder,resourcequota"
            self.start("controllers", program("kube-controller-manager"), f"--kubeconfig={self.admin_config}",
                       f"--controllers={controllers}", "--leader-elect=false", "--secure-port=0")  # fmt: skip
            self.kubectl("apply", "--kustomize", MANIFESTS, "--warnings-as-errors")
            self.await_namespace(NAMESPACE)
            self.executors_token = self.kubectl("create", "token", "allotd-kubernetes", "-n", "allotd-system").strip()
            self.executors_config = self.write_kubeconfig("executor", self.executors_token)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *exception):
        for process in reversed(self.processes.values()):
            process.kill()

    def start(self, name, *command):
        self.processes[name] = ChildProcess([str(word) for word in command], self.directory / f"{name}.log")
        return self.processes[name]

    def start_api_server(self):
        here = self.directory
        self.start(
            *("api", program("kube-apiserver"), "--etcd-servers=http://127.0.0.1:2379", "--bind-address=127.0.0.1"),
            *(f"--secure-port={API_PORT}", f"--advertise-address={NODE_ADDRESS}", "--authorization-mode=RBAC"),
            *(f"--tls-cert-file={self.certificate}", f"--tls-private-key-file={here}/key"),
            *(f"--token-auth-file={here}/tokens", "--service-cluster-ip-range=203.0.113.0/24"),
            *(f"--service-account-issuer={SERVER}", f"--service-account-key-file={here}/key"),
            *(f"--service-account-signing-key-file={here}/key", "--kubelet-preferred-address-types=InternalIP"),
            "--disable-admission-plugins=TaintNodesByCondition",  # no controller here takes those taints off again
        )
        self.await_that("api", lambda: self.has("/readyz"))

    def restart_api_server(self):
        self.processes["api"].kill()
        self.start_api_server()

    def await_that(self, server, condition):
        process = self.processes[server]
        assert eventually(lambda: condition() or not process.running, 120) and process.running, process.output()[-3000:]

    def await_namespace(self, name):
        self.await_that("controllers", lambda: self.has(f"/api/v1/namespaces/{name}/serviceaccounts/default"))

    def write_kubeconfig(self, name, token):
        config = {
            "current-context": "it",
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it", "namespace": NAMESPACE}}],
            "clusters": [{"name": "it", "cluster": {"server": SERVER, "certificate-authority": "certificate"}}],
            "users": [{"name": "it", "user": {"token": token}}],
        }
        path = self.directory / f"{name}.kubeconfig"
        path.write_text(json.dumps({"apiVersion": "v1", "kind": "Config"} | config))
        return path

    def kubectl(self, *words, input=None):
        own = ["--kubeconfig", self.admin_config, "--cache-dir", self.directory / "kubectl"]
        return run(program("kubectl"), *own, *words, input=input)

    def request(self, method, path, body=None, token=None):
        """By default as the administrator. Returns the status and the answer."""
        kind = "application/merge-patch+json" if method == "PATCH" else "application/json"
        headers = {"Authorization": f"Bearer {token or self.admin_token}", "Content-Type": kind}
        connection = http.client.HTTPSConnection("127.0.0.1", API_PORT, context=self.tls, timeout=60)
        try:
            connection.request(method, path, None if body is None else json.dumps(body), headers)
            response = connection.getresponse()
            return response.status, response.read()
        finally:
            connection.close()

    def call(self, method, path, body=None):
        status, answer = self.request(method, path, body)
        assert status < 300, answer
        return json.loads(answer)

    def has(self, path):
        try:
            return self.request("GET", path)[0] == 200
        except OSError:
            return False

    def add_tenant(self, id):
        self.kubectl("apply", "-f", "-", input=(MANIFESTS / "tenant.yaml").read_text().replace("TENANT", id))
        self.await_namespace(namespace := f"{NAMESPACE}-tenant-{id}")
        return namespace

    def start_node(self):
        """containerd and a kubelet, with one image that is made of this machine's busybox."""
        here = self.directory
        (here / "cni").mkdir()
        addresses = {"type": "host-local", "subnet": "198.51.100.0/24", "routes": [{"dst": f"{NODE_ADDRESS}/32"}]}
        plugins = [{"type": "ptp", "ipam": addresses}, {"type": "portmap", "capabilities": {"portMappings": True}}]
        network = {"cniVersion": "0.4.0", "name": "pods", "plugins": plugins}
        (here / "cni/pods.conflist").write_text(json.dumps(network))
        (here / "containerd.toml").write_text(f"""
            version = 2
            root = "/run/containerd-root"
            disabled_plugins = ["io.containerd.internal.v1.opt"]
            [plugins."io.containerd.grpc.v1.cri"]
            sandbox_image = "{IMAGE}"
            disable_apparmor = true
            restrict_oom_score_adj = true
            containerd.snapshotter = "native"
            cni = {{ bin_dir = "{tools()}/debian/usr/lib/cni", conf_dir = "{here}/cni" }}
        """)
        self.start("containerd", tools() / "debian/usr/bin/containerd", "--config", here / "containerd.toml")
        self.await_that("containerd", Path("/run/containerd/containerd.sock").exists)
        _write_image(here / "image.tar")
        run("ctr", "--namespace=k8s.io", "images", "import", "--snapshotter=native", here / "image.tar")
        (here / "kubelet.json").write_text(json.dumps(_KUBELET | {"volumePluginDir": f"{here}/plugins"}))
        self.start("kubelet", program("kubelet"), f"--config={here}/kubelet.json", f"--kubeconfig={self.admin_config}",
                   f"--hostname-override={NODE}", f"--node-ip={NODE_ADDRESS}")  # fmt: skip
        self.await_that("kubelet", self._node_is_ready)

    def _node_is_ready(self):
        nodes = self.call("GET", "/api/v1/nodes")["items"]
        conditions = [each for node in nodes for each in node["status"]["conditions"]]
        return any((each["type"], each["status"]) == ("Ready", "True") for each in conditions)


_KUBELET = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    # It shares the machine, so it is to leave the machine's control groups, disk and firewall alone.
    "featureGates": {"KubeletInUserNamespace": True},
    "cgroupsPerQOS": False,
    "enforceNodeAllocatable": [],
    "failSwapOn": False,
    "evictionHard": {},
    "imageGCHighThresholdPercent": 100,
    "localStorageCapacityIsolation": False,
    "makeIPTablesUtilChains": False,
    "resolvConf": "",
    "nodeStatusUpdateFrequency": "1s",
    # So that a test can make it rotate a log.
    "containerLogMaxSize": "2Mi",
    "containerLogMonitorInterval": "3s",
}


def _write_image(path):
    busybox = shutil.which("busybox", path=f"{tools()}/debian/usr/bin:{tools()}/debian/bin")
    with tarfile.open(fileobj=(layer := io.BytesIO()), mode="w") as tar:
        tar.add(Path(busybox).parent, "bin", recursive=False)
        tar.add(busybox, "bin/busybox")
        for applet in set(run(busybox, "--list").split()) - {"busybox"}:
            link = tarfile.TarInfo(f"bin/{applet}")
            link.type, link.linkname = tarfile.SYMTYPE, "busybox"
            tar.addfile(link)
    config = {
        "architecture": "amd64",
        "os": "linux",
        "config": {"Env": ["PATH=/bin"], "Cmd": ["sleep", "86400"]},  # it is each pod's first container too
        "rootfs": {"type": "layers", "diff_ids": [f"sha256:{hashlib.sha256(layer.getvalue()).hexdigest()}"]},
    }
    manifest = [{"Config": "config.json", "RepoTags": [IMAGE], "Layers": ["layer.tar"]}]
    files = {"manifest.json": json.dumps(manifest).encode(), "config.json": json.dumps(config).encode()}
    with tarfile.open(path, "w") as tar:
        for name, data in (files | {"layer.tar": layer.getvalue()}).items():
            entry = tarfile.TarInfo(name)
            entry.size = len(data)
            tar.addfile(entry, io.BytesIO(data))
