"""The pods that are asked for, and their names."""

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from allotd.agent.meta import read_meta
from allotd.kubernetes.naming import DNS_LABEL, Names, Record
from allotd.kubernetes.pods import PodBuilder, Site
from allotd.kubernetes.settings import Settings
from allotd.kubernetes.template import Template
from allotd.messages.events import Gang, TaskAssigned
from allotd.messages.wire import TENANT_PATTERN

NAMES = Names("pool", "batch", None)


def assigned(id="t", **fields):
    return TaskAssigned(1, 1, 0, id, "g", "node", 1, {"cpu": 0.5}, **{"meta": {"image": "i"}} | fields)


def build(task, **settings):
    builder = PodBuilder(Settings("pool", "batch", **settings), NAMES)
    spec = builder.build(task, read_meta(task), Record.of(task, 0), Site("node"))["spec"]
    return spec, spec["containers"][0]


@given(st.text(min_size=1), st.text(min_size=1))
@example("a/b", "a-b")
def test_any_id_gives_a_valid_name_of_its_own(one, other):
    first, second = (NAMES.pod(assigned(id)).name for id in (one, other))
    assert DNS_LABEL.fullmatch(first) and (first == second) == (one == other)


@given(st.from_regex(TENANT_PATTERN, fullmatch=True))
@example("ML_ops")
def test_no_tenant_can_be_named_so_as_to_get_anothers_namespace(tenant):
    namespace = NAMES.namespace(tenant)
    spelt_out = namespace.removeprefix("batch-tenant-")
    assert DNS_LABEL.fullmatch(namespace)
    assert spelt_out == tenant or NAMES.namespace(spelt_out) != namespace


@pytest.mark.parametrize(
    ("user", "account"),
    [("mlsvc", (2001, 2002)), ("1234", (1234, 1234)), ("0", (65534, 65534)), ("root", (65534, 65534))],
)
def test_a_tenants_pod_never_runs_as_root_whatever_the_template_says(user, account):
    template = Template(container={"securityContext": {"runAsUser": 0}})
    _, container = build(assigned("ml:t", tenant="ml", user=user), template=template, accounts={"mlsvc": (2001, 2002)})
    context = container["securityContext"]
    assert (context["runAsUser"], context["runAsGroup"], context["runAsNonRoot"]) == (*account, True)


def test_the_template_is_added_to_and_stays_as_it_was():
    mounts = [{"name": "data", "mountPath": "/data"}]
    env = [{"name": "A", "value": "operator's"}, {"name": "B", "value": "operator's"}]
    template = Template(spec={"serviceAccountName": "jobs"}, container={"env": env, "volumeMounts": mounts})
    spec, container = build(assigned(meta={"image": "i", "env": {"B": "$(A)"}}, grace=0), template=template)
    values = [(each["name"], each["value"]) for each in container["env"] if len(each["name"]) == 1]
    assert values == [("A", "operator's"), ("B", "$$(A)")]
    assert [mount["mountPath"] for mount in container["volumeMounts"]] == ["/data", "/dev/shm"] and len(mounts) == 1
    assert "automountServiceAccountToken" not in spec and spec["terminationGracePeriodSeconds"] == 1


def test_only_a_task_with_gpus_is_left_to_the_device_plugin():
    without, with_gpus = (
        {each["name"]: each["value"] for each in build(assigned(gpus=gpus))[1]["env"]} for gpus in (None, (3, 5))
    )
    assert without["NVIDIA_VISIBLE_DEVICES"] == "void"
    assert "NVIDIA_VISIBLE_DEVICES" not in with_gpus and with_gpus["CUDA_VISIBLE_DEVICES"] == "0,1"


def test_ports_are_opened_on_the_node_only_if_the_operator_says_so():
    first_rank = assigned(job="j", ports=(21000,), gang=Gang(0, 2, "192.0.2.1", 21000))
    assert "ports" not in build(first_rank)[1]
    assert build(first_rank, publishes_ports=True)[1]["ports"] == [{"containerPort": 21000, "hostPort": 21000}]
