"""Maps of resources, and the slips that people make in their names."""

import re
import sys
from functools import lru_cache

from allotd.messages import checks, limits, wire
from allotd.messages.checks import RefusedError
from allotd.messages.commands import Amounts
from allotd.messages.quantities import IN_BYTES, LEAST_BYTES, ONE, Exact, amount, exact, resource_of, split_key

# Each name, with the least whole amount that is plainly right and what takes it to stored units.
_STANDARD = dict.fromkeys(("cpu", "gpu", "network"), (1, 1000)) | dict.fromkeys(IN_BYTES, (LEAST_BYTES, 1))
_SPELLINGS = {
    "cpu": "v?cpus?|v?cores?|cpucores?|cup",
    "gpu": "gpus?|gup",
    "memory": "mem|ram|memories|memorys?|memroy|memeory|memmory|memery|memoy|memry|mmeory",
    "disk": "dis[kc]s?|diskspace|dsik|diks",
    "network": "net|networks?|networking|netwrok|netowrk|netwok|nework",
}
_NEAR_MISSES = {
    meant: re.compile(f"(?:n|num)?(?:{spellings})(?:count|size|bytes|[kmgt]i?b|[mg]bps)?")
    for meant, spellings in _SPELLINGS.items()
}


@lru_cache(maxsize=1024)
def resource_name(field: str, name: str, in_quota: bool = False) -> str:
    if name in _STANDARD or (in_quota and name == "tasks"):
        return sys.intern(name)
    letters = re.sub(r"[-_.\s]", "", checks.name(f"a name in {field}", name).lower())
    if name == "tasks":
        raise RefusedError("INVALID", f'{field} has "tasks": that name is for quotas, where it counts tasks')
    meant = next((meant for meant, spelling in _NEAR_MISSES.items() if spelling.fullmatch(letters)), None)
    if in_quota and letters in ("task", "tasks"):
        meant = "tasks"
    if meant:
        raise RefusedError("INVALID", f'{field} has {checks.shown(name)}: did you mean "{meant}"?')
    return sys.intern(name)


def is_another_name_for_gpus(name: str) -> bool:
    """As Kubernetes writes them in a pod or a quota, or as Slurm does with or without a type."""
    return name in ("nvidia.com/gpu", "requests.nvidia.com/gpu", "gres/gpu") or name.startswith("gres/gpu:")


def asked(field: str, resources: wire.Resources) -> Amounts:
    if len(resources) > limits.RESOURCES:
        checks.at_most(field, resources, limits.RESOURCES)
    amounts = []
    for name, quantity in resources.items():
        if quantity is not None:
            entry = _asked_of_one(field, name, quantity)
            if entry[1] > 0:
                amounts.append(entry)
    amounts.sort()
    return tuple(amounts)


@lru_cache(maxsize=4096)
def _asked_of_one(field: str, name: str, quantity: int | float | str) -> tuple[str, int]:
    """A name and its stored amount. Requests that differ still have most of these in common, and so share them."""
    # Whole numbers of the standard resources are most of what is sent.
    if type(quantity) is int and name in _STANDARD:
        least, factor = _STANDARD[name]
        stored = quantity * factor
        if quantity >= least and stored <= limits.AMOUNT:
            return name, stored
    name = resource_name(field, name)
    stored = amount(f"{field}.{name}", name, quantity, up=True)
    if name == "gpu" and stored > 1000 and stored % 1000:
        raise checks.invalid(f"{field}.gpu", quantity, "it must be a share of one device (below 1), or whole")
    return name, stored


def overcommit(ratios: dict[str, int | float | None]) -> dict[str, Exact]:
    checks.at_most("overcommit", ratios, limits.RESOURCE_NAMES)
    checked = {}
    for name, ratio in ratios.items():
        if ratio is not None:
            field = f"overcommit.{resource_name('overcommit', name)}"
            checked[name] = exact(field, checks.number(field, ratio, limits.OVERCOMMIT, zero=False))
    return checked


def offered(resources: wire.Resources, ratios: dict[str, Exact]) -> Amounts:
    checks.at_most("resources", resources, limits.RESOURCE_NAMES)
    amounts = []
    for name, quantity in resources.items():
        if quantity is None:
            continue
        name = resource_name("resources", name)
        if name == "gpu":
            stored = _devices(quantity, ratios.get(name, ONE)) * 1000
        else:
            stored = amount(f"resources.{name}", name, quantity, up=False, ratio=ratios.get(name, ONE))
        if stored:
            amounts.append((name, stored))
    return tuple(sorted(amounts))


def _devices(quantity: int | float | str, ratio: Exact) -> int:
    numerator, denominator = exact("resources.gpu", quantity)
    if numerator % denominator:
        raise checks.invalid("resources.gpu", quantity, "a host has whole devices")
    return amount("resources.gpu", "gpu", quantity, up=False, limit=limits.GPUS * 1000, ratio=ratio) // 1000


def allowed(field: str, resources: wire.Resources) -> Amounts:
    """A quota's ceilings or guarantees. Zeros stay: unlisted is unlimited."""
    checks.at_most(field, resources, limits.RESOURCE_NAMES)
    amounts = []
    for name, quantity in resources.items():
        if quantity is not None:
            key = _quota_key(field, name)
            stored = amount(f"{field}.{key}", resource_of(key), quantity, up=False, limit=limits.QUOTA_AMOUNT)
            amounts.append((key, stored))
    return tuple(sorted(amounts))


def _quota_key(field: str, key: str) -> str:
    if "[" not in checks.name(f"a name in {field}", key):
        return resource_name(field, key, True)
    if (parts := split_key(key)) is None or any(part != part.strip() for part in parts):
        why = 'one label is named as in "gpu[model=h100]", with no spaces around its parts'
        raise checks.invalid(f"a name in {field}", key, why)
    resource_name(field, parts[0], True)
    return key
