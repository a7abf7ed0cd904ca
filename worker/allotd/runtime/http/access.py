"""Who may see the status page, which lists everybody's work. The probes are open to all."""

import base64
import hmac
import ipaddress
from dataclasses import dataclass, field
from typing import Literal
from urllib.parse import urlsplit

PageMode = Literal["auto", "forwarded", "open", "private"]


@dataclass(frozen=True)
class PageAccess:
    """A password, if there is one, is asked for in every mode. `private` asks for it for the metrics too."""

    mode: PageMode = "auto"
    password: str | None = field(default=None, repr=False)

    def is_served_on(self, address: str) -> bool:
        """The address that the worker listens on decides, not a request's: a proxy in the same pod is local too."""
        return bool(self.password) or self.mode != "auto" or _is_loopback(address)

    def accepts_name(self, host_header: str) -> bool:
        """Any web site could point a name of its own at 127.0.0.1, and read the pool through a visitor's browser."""
        if self.password or self.mode == "open":
            return True
        try:
            return _is_loopback(urlsplit(f"//{host_header}").hostname or "")
        except ValueError:
            return False

    def accepts_login(self, authorization: str) -> bool:
        """HTTP's Basic scheme, with any user name."""
        if not self.password:
            return True
        try:
            login = base64.b64decode(authorization.partition(" ")[2], validate=True)
        except ValueError:
            return False
        return hmac.compare_digest(login.partition(b":")[2], self.password.encode())


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost" or host.endswith(".localhost")
