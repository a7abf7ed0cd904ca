"""Resources, between Kubernetes' names and quantities and the pool's. Here all are thousandths, by the pool's names."""

from collections import Counter
from collections.abc import Mapping
from functools import lru_cache

from allotd.kubernetes.objects import Container, Pod, Quantities
from allotd.messages import limits, quantities
from allotd.messages.checks import RefusedError

Amounts = Counter[str]

PODS = "pods"  # which the pool does not count: a node's limit on them is kept here
ONE_POD = Amounts({PODS: 1000})

_POOLS_NAMES = {"nvidia.com/gpu": "gpu", "ephemeral-storage": "disk"}
_CLUSTERS_NAMES = {pools: clusters for clusters, pools in _POOLS_NAMES.items()}


def read(listed: Quantities) -> Amounts:
    return Counter({_POOLS_NAMES.get(name, name): _thousandths(quantity) for name, quantity in listed.items()})


def as_quantities(resources: Mapping[str, float]) -> Quantities:
    """A task's resources, as its pod asks for them."""
    return {_CLUSTERS_NAMES.get(name, name): _as_quantity(round(amount * 1000)) for name, amount in resources.items()}


def as_offer(free: Amounts) -> dict[str, int | float]:
    """What a host lists, within what the pool accepts."""
    offer: dict[str, int | float] = {}
    for name, amount in sorted(free.items()):
        is_for_containers = name != PODS and not name.startswith("attachable-volumes-")
        if name == "gpu":
            offer[name] = min(amount // 1000, limits.GPUS)
        elif name in quantities.IN_BYTES:
            size = min(amount // 1000, limits.AMOUNT)
            offer[name] = size if size >= quantities.LEAST_BYTES else 0
        elif is_for_containers:
            offer[name] = quantities.plain(name, min(amount, limits.AMOUNT))
    return {name: amount for name, amount in offer.items() if amount > 0}


def requested_by(pod: Pod) -> Amounts:
    """As the kubelet and kube-scheduler count it."""
    # A container that is being made smaller has its old size until the kubelet says otherwise.
    allocated = {each.name: each.allocated_resources for each in pod.status.container_statuses}

    def of(container: Container) -> Amounts:
        return read(container.resources.requests) | read(allocated.get(container.name, {}))

    sidecars = Amounts()
    while_starting = Amounts()
    for container in pod.spec.init_containers:
        if container.restart_policy == "Always":
            sidecars += of(container)
        else:
            while_starting |= sidecars + of(container)
    total = sum(map(of, pod.spec.containers or ()), sidecars) | while_starting
    if pod.spec.resources:
        total = Counter({**total, **read(pod.spec.resources.requests)})
    return total + read(pod.spec.overhead)


def requested_beyond(pod: Pod, resources: Mapping[str, float]) -> Amounts:
    """What a task's pod takes besides these: for sidecars, for its runtime, or by its namespace's defaults."""
    spec = pod.spec
    containers = spec.containers or []
    has_only_the_task = len(containers) == 1 and not (spec.init_containers or spec.overhead or spec.resources)
    if has_only_the_task and len(containers[0].resources.requests) == len(resources):  # as nearly all have
        return Amounts()
    return requested_by(pod) - read(as_quantities(resources))


@lru_cache(maxsize=4096)
def _thousandths(quantity: str) -> int:
    try:
        numerator, denominator = quantities.exact("a quantity", quantity)
    except RefusedError:  # of over 64 digits, which anybody's pod may ask for
        return 1000 * limits.AMOUNT
    return -(-1000 * numerator // denominator)


def _as_quantity(thousandths: int) -> str:
    return f"{thousandths}m" if thousandths % 1000 else str(thousandths // 1000)
