"""Fetches Kafka's jars with Maven, caches them, and builds the commands that run them."""

import fcntl
import os
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from allotd.broker.processes import ChildProcess

KAFKA_VERSION = "4.3.1"
SERVER = "kafka_2.13"
# Without the optimising compiler a JVM starts on far less CPU, and runs slower ever after.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:-UsePerfData")

# Kafka logs nothing without a binding for SLF4J.
POM = """<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>allotd</groupId><artifactId>broker</artifactId><version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.kafka</groupId><artifactId>{artifact}</artifactId><version>{version}</version>
    </dependency>
    <dependency><groupId>org.slf4j</groupId><artifactId>slf4j-simple</artifactId><version>1.7.36</version></dependency>
  </dependencies>
</project>
"""


class BrokerError(Exception):
    """The broker could not start. The message is one line, for a person."""


class MissingToolError(BrokerError):
    """Java 17 or Maven is not installed."""


def require_java() -> str:
    java = shutil.which("java")
    if java is None:
        raise MissingToolError("Kafka needs Java 17 or later, and `java` is not on PATH")
    return java


def fetch_jars(
    artifact: str = SERVER, on_fetch: Callable[[str], object] = lambda note: None, version: str = KAFKA_VERSION
) -> Path:
    """The directory that holds a Kafka artifact and its dependencies. It appears only once it is whole."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "allotd" / "kafka"
    jars = cache / f"{artifact}-{version}"
    if jars.is_dir():
        return jars
    maven = shutil.which("mvn")
    if maven is None:
        raise MissingToolError("Kafka is fetched with Maven, and `mvn` is not on PATH")
    on_fetch(f"Fetching Apache Kafka {version} with Maven, once, into {cache}")
    try:
        cache.mkdir(parents=True, exist_ok=True)
        with (cache / "lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not jars.is_dir():
                _download(maven, artifact, version, jars)
    except OSError as error:
        raise BrokerError(f"cannot keep Kafka in {cache} ({error.strerror}): set XDG_CACHE_HOME") from error
    return jars


def _download(maven: str, artifact: str, version: str, jars: Path) -> None:
    partial = jars.with_name("partial")
    shutil.rmtree(partial, ignore_errors=True)
    partial.mkdir()
    pom = partial / "pom.xml"
    pom.write_text(POM.format(artifact=artifact, version=version))
    goal = ["dependency:copy-dependencies", "-DincludeScope=runtime", f"-DoutputDirectory={partial / 'libs'}"]
    env = os.environ | {"MAVEN_OPTS": " ".join([*QUICK_START, os.environ.get("MAVEN_OPTS", "")])}
    fetch = ChildProcess([maven, "--batch-mode", "--file", str(pom), *goal], partial / "maven.log", env)
    if fetch.wait() != 0:
        raise BrokerError(f"Maven could not fetch {artifact} {version}: see {fetch.log}")
    (partial / "libs").rename(jars)
    shutil.rmtree(partial)


def java_command(
    main_class: str, *, artifact: str = SERVER, version: str = KAFKA_VERSION, flags: Sequence[str] = QUICK_START
) -> list[str]:
    """The command that runs one of Kafka's classes. Its console tools are in the artifact `kafka-tools`."""
    java = require_java()
    return [java, "-XX:+UseSerialGC", *flags, "-cp", f"{fetch_jars(artifact, version=version)}/*", main_class]
