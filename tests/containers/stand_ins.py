"""Stand-ins for the images `python` and `apache/kafka`, made of this machine's files, so that no registry is needed.

The Kafka one is like the official image where we rely on it: the same version, a user who is not root, bash,
/var/lib/kafka/data, and Kafka's own class for turning KAFKA_* variables into settings.
"""

import io
import os
import re
import shutil
import ssl
import subprocess
import sys
import sysconfig
import tarfile
from pathlib import Path

from allotd.broker import fetch_jars
from tests.containers.podman import output_of

PYTHON_IMAGE = "localhost/stand-in/python"
KAFKA_IMAGE = "localhost/stand-in/kafka"
PROGRAMS = ["sh", "bash", "cp", "mkdir", "chmod", "id"]
UNUSED = re.compile(
    r"/(site-packages|dist-packages|test|idlelib|config-3[^/]*|jmods|man|docs|src\.zip)$|\.opt-\d\.pyc$"
)

START_KAFKA = """
set -e
java="{java} -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -Xmx512m"
export CLASSPATH='{jars}/*' CLUSTER_ID=${{CLUSTER_ID:-c3RhbmQtaW4tY2x1c3Rlcg}}
said=$($java kafka.docker.KafkaDockerWrapper setup --default-configs-dir /etc/kafka/docker \\
    --mounted-configs-dir /mnt/shared/config --final-configs-dir /opt/kafka/config 2>&1) \\
    || [[ $said == *"already formatted"* ]] || {{ echo "$said"; exit 1; }}
exec $java kafka.Kafka /opt/kafka/config/server.properties
"""


class Filesystem:
    """A tar file in which each of this machine's files keeps its path."""

    def __init__(self, path):
        self.tar = tarfile.open(path, "w")  # noqa: SIM115
        self.added = set()
        self.binaries = []
        for top in ("/bin", "/lib", "/lib64"):
            if os.path.islink(top):
                self.tar.add(top)
        self.make("/tmp", mode=0o1777)
        for program in PROGRAMS:
            self.copy(shutil.which(program, path="/usr/bin:/bin"))
        # Compiled packages and Kafka's native codecs count on these.
        for line in output_of(["/sbin/ldconfig", "-p"]).splitlines():
            if re.match(r"\s*lib(stdc\+\+|gcc_s|z|pthread|dl|rt|util)\.so\.", line):
                self.copy(line.split()[-1])

    def copy(self, path):
        path = Path(path).parent.resolve() / Path(path).name
        if path in self.added or UNUSED.search(str(path)) or not path.exists():
            return
        self.added.add(path)
        self.tar.add(path, recursive=False)
        if path.is_symlink():
            self.copy(path.parent / path.readlink())
        elif path.is_dir():
            for child in path.iterdir():
                self.copy(child)
        elif ".so" in path.name or path.parent.name == "bin":
            self.binaries.append(path)

    def make(self, path, text=None, *, mode=0o755, owner=0):
        """A file with this text, or else a directory."""
        entry = tarfile.TarInfo(path.lstrip("/"))
        entry.mode, entry.uid, entry.size = mode, owner, len(text or "")
        entry.type = tarfile.DIRTYPE if text is None else tarfile.REGTYPE
        self.tar.addfile(entry, io.BytesIO((text or "").encode()))

    def import_as(self, podman, image, *changes):
        linked = subprocess.run(["ldd", *self.binaries], capture_output=True, text=True).stdout
        for library in set(re.findall(r"(/\S+) \(0x", linked)):
            self.copy(library)
        self.tar.close()
        changes = ["ENV PATH=/usr/local/bin:/usr/bin:/bin", "ENV LANG=C.UTF-8", *changes]
        podman.inside("podman", "import", *(f"--change={change}" for change in changes), self.tar.name, image)
        os.remove(self.tar.name)


def build_python(podman):
    files = Filesystem(podman.directory / "python.tar")
    python = Path(sys.executable).resolve()
    files.copy(python)
    files.copy(sysconfig.get_path("stdlib"))
    # pip inside the image reaches the same index, in the same way, as pip outside.
    files.make("/etc/ssl/trusted.pem", Path(ssl.get_default_verify_paths().cafile).read_text("ascii", "ignore"))
    pip = {name: value for name, value in os.environ.items() if name in ("PIP_INDEX_URL", "PIP_DEFAULT_TIMEOUT")}
    pip |= {"PIP_CERT": "/etc/ssl/trusted.pem", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    files.import_as(podman, f"{PYTHON_IMAGE}-bare", *(f"ENV {name}={value}" for name, value in pip.items()))
    recipe = podman.directory / "python"
    recipe.mkdir()
    (recipe / "Dockerfile").write_text(f"FROM {PYTHON_IMAGE}-bare\nRUN {python} -m venv /usr/local\n")
    podman.build(PYTHON_IMAGE, recipe)


def build_kafka(podman):
    files = Filesystem(podman.directory / "kafka.tar")
    java = Path(shutil.which("java")).resolve()
    files.copy(java.parent.parent)
    files.copy(fetch_jars())
    files.make("/etc/kafka/docker/run", START_KAFKA.format(java=java, jars=fetch_jars().resolve()))
    for name in ("server.properties", "log4j2.yaml", "tools-log4j2.yaml"):
        files.make(f"/etc/kafka/docker/{name}", "")
    for directory in ("/opt/kafka/config", "/mnt/shared/config", "/var/lib/kafka/data"):
        files.make(directory, owner=1000)
    files.import_as(podman, KAFKA_IMAGE, "USER 1000", 'CMD ["bash", "/etc/kafka/docker/run"]')
