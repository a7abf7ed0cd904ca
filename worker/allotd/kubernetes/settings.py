"""What an operator chooses."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, field

from allotd.connection import CannotRunError
from allotd.kubernetes.naming import DNS_LABEL, LONGEST_NAMESPACE
from allotd.kubernetes.template import Template

_ACCOUNT = re.compile(r"([1-9][0-9]{0,9})(?::([1-9][0-9]{0,9}))?")
_HIGHEST_ID = 2**31 - 1


@dataclass(frozen=True)
class Settings:
    pool: str
    namespace: str
    cluster: str | None = None
    selector: str = ""
    template: Template = field(default_factory=Template)
    accounts: Mapping[str, tuple[int, int]] = field(default_factory=dict)  # the uid and gid of tenants' users
    ports: tuple[tuple[int, int], ...] = ()
    publishes_ports: bool = False
    output_bytes: int = 10 << 20
    lease_seconds: float = 120
    takeover_seconds: float = 10
    start_seconds: float = 900

    def __post_init__(self) -> None:
        form = "lower-case letters, digits and inner hyphens"
        if not DNS_LABEL.fullmatch(self.namespace) or len(self.namespace) > LONGEST_NAMESPACE:
            raise CannotRunError(f"the namespace is {self.namespace!r}: it must have up to {LONGEST_NAMESPACE} {form}")
        if self.cluster is not None and not DNS_LABEL.fullmatch(self.cluster):
            raise CannotRunError(f"--cluster is {self.cluster!r}: it must have up to 63 {form}")


def account_in(text: str) -> tuple[int, int] | None:
    """The numbers in UID or UID:GID. Root's are never taken."""
    found = _ACCOUNT.fullmatch(text)
    account = (int(found[1]), int(found[2] or found[1])) if found else None
    return account if account and max(account) <= _HIGHEST_ID else None


def checked_accounts(given: Mapping[str, str]) -> dict[str, tuple[int, int]]:
    accounts = {}
    for user, text in given.items():
        account = account_in(text)
        if account is None:
            raise CannotRunError(f"--uid gives {text!r} for {user!r}: it must be UID or UID:GID, and neither may be 0")
        accounts[user] = account
    return accounts
