"""Where the API server is, and how to log in to it. lightkube reads the kubeconfig and gets the credentials."""

import asyncio
import json
import os
from pathlib import Path

import httpx2
import yaml
from lightkube import ConfigError, KubeConfig
from lightkube.config import client_adapter
from lightkube.config.kubeconfig import DEFAULT_KUBECONFIG, SingleConfig
from lightkube.config.models import Cluster, NameValue, User
from msgspec.structs import replace

from allotd.connection import CannotRunError

_UNREADABLE = (ConfigError, OSError, ValueError, LookupError, TypeError, AttributeError, yaml.YAMLError)
_PLUGIN_SECONDS = 60


class LoginError(Exception):
    """No credentials can be had just now."""


class Login:
    """As kubectl does, it takes `kubeconfig` or $KUBECONFIG, else ~/.kube/config, else the pod's service account."""

    def __init__(self, kubeconfig: Path | None, context: str | None) -> None:
        file = kubeconfig or _usual_kubeconfig()
        try:
            loaded = KubeConfig.from_service_account() if file is None else KubeConfig.from_file(file)
            config = loaded.get(context)
            assert config
            if config.cluster.server == Cluster().server:  # lightkube's default, which is not to get our token
                raise ValueError("its cluster names no server")
            self._user = _usable(config)
            self.tls = client_adapter.verify_cluster(config.cluster, self._user, config.abs_file)
            self.tls_server_name = None if file is None else _tls_server_name(file, config.context.cluster)
            client_adapter.user_auth(self._user)  # which refuses the kinds that it does not know
        except _UNREADABLE as error:
            raise CannotRunError(_why_unusable(file, error)) from None
        self.server = config.cluster.server.rstrip("/")
        self.namespace = config.namespace.strip()
        self._headers: dict[str, str] | None = None
        self._renewing = asyncio.Lock()

    async def headers(self) -> dict[str, str]:
        if self._headers is not None:
            return self._headers
        async with self._renewing:
            if self._headers is None:
                self._headers = await self._get_credentials()
            return self._headers

    def expire(self, headers: dict[str, str]) -> None:
        """The server has refused these. Many requests may find that out at once, and one renewal serves them all."""
        if self._headers is headers:
            self._headers = None

    async def _get_credentials(self) -> dict[str, str]:
        auth = client_adapter.user_auth(self._user)
        if auth is None:
            return {}
        flow = auth.async_auth_flow(httpx2.Request("GET", self.server))
        try:
            async with asyncio.timeout(_PLUGIN_SECONDS):
                return {"Authorization": (await anext(flow)).headers["Authorization"]}
        except _UNREADABLE as error:
            raise LoginError(f"cannot get credentials: {str(error) or 'their command took too long'}") from None
        finally:
            await flow.aclose()


def _usual_kubeconfig() -> Path | None:
    listed = [Path(path) for path in os.environ.get("KUBECONFIG", "").split(os.pathsep) if path]
    if len(listed) > 1:
        raise CannotRunError("KUBECONFIG lists several files: name the one to use with --kubeconfig")
    default = Path(os.path.expanduser(DEFAULT_KUBECONFIG))
    return listed[0] if listed else default if os.path.isfile(default) else None


def _usable(config: SingleConfig) -> User:
    """The context's user, with what lightkube leaves to its caller."""
    user = config.user or User()
    if user.token_file:
        user = replace(user, token_file=str(config.abs_file(user.token_file)))
    if plugin := user.exec:
        asked = {"apiVersion": plugin.apiVersion, "kind": "ExecCredential", "spec": {"interactive": False}}
        env = [*(plugin.env or ()), NameValue("KUBERNETES_EXEC_INFO", json.dumps(asked))]
        # lightkube refuses to run a plug-in of version 1, though its answer has the same form.
        user = replace(user, exec=replace(plugin, apiVersion="client.authentication.k8s.io/v1beta1", env=env))
    return user


def _tls_server_name(file: Path, cluster: str) -> str | None:
    """lightkube does not read this field."""
    clusters = {each["name"]: each["cluster"] for each in yaml.safe_load(file.expanduser().read_bytes())["clusters"]}
    name: str | None = clusters[cluster].get("tls-server-name")
    return name


def _why_unusable(file: Path | None, error: Exception) -> str:
    if file is None:
        return "there is no kubeconfig, and this is not a pod with a service account: give --kubeconfig"
    if isinstance(error, yaml.YAMLError):  # whose text would quote the file, and so perhaps a token
        return f"the kubeconfig {file} is not YAML"
    cause = f"it has no {error}" if isinstance(error, KeyError) else error
    return f"cannot use the kubeconfig {file}: {cause}"
