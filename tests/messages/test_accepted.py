import json

import pytest
from msgspec.structs import replace

from allotd.messages import commands as c
from allotd.messages import limits, submissions, wire
from allotd.messages.decode import Decoder
from allotd.messages.events import Used
from tests.messages.samples import SAMPLES, TRACE, accepted, decode, encoded, host, job, sample, task

REQUEST = c.Request(
    (("cpu", 500), ("gpu", 2000), ("ips", 1000), ("memory", 4 << 30)),
    (c.Match("gen", None, ("4",), 3.0, 5.5, True), c.Match("zone", ("a", "b"))),
    (c.Match("ssd", ("true",)),),
    ("allotd.containers-only", "gpu", "spot"),
    (c.Rule("affinity"), c.Rule("diversity", "db", "rack", True, 2)),
    numa=1,
    ports=2,
)
TERMS = c.Terms(-3, True, 1.5, 2, "spread", 60.0, 5.0, retries=1, retry_delay=30.0)
AFTER_A, AFTER_BOTH = (replace(TERMS, after=ids) for ids in (("a",), ("a", "b")))
TASK = c.SubmitTask("t", "ml/a", REQUEST, TERMS, b'{"image": "x"}', True, TRACE)
UPDATE = c.UpdateHost("h", "cordoned", ("a", "b"), "ml", None, (1, 3))
MACHINE = c.Machine(
    (("cpu", 12000), ("gpu", 4000), ("memory", 16 * 10**9)),
    (("gen", "3"), ("zone", "a")),
    ((6000, 8 * 10**9), (6000, 0)),
    ((80, 80), (31000, 32000)),
    cost=250,
    lease=30.0,
    has_cost=True,
)
RENTED = c.Machine(
    (("cpu", 6000), ("memory", 8 * 10**9)), (("zone", "a"),), ((6000, 8 * 10**9),), ((80, 81),), 250, 30.0, True
)
USED = Used(1.5, 4096, "/srv/t")
COMMANDS = {
    "task.submit": replace(TASK, id="t/0", terms=replace(AFTER_BOTH, after_any=("c",), array=c.ArrayTerms(9, 2))),
    "task.adopt": c.AdoptTask(TASK, "h", c.Using((1, 3), (0,), (80, 443))),
    "task.finish": c.FinishTask("t", 2, b'{"exit": 0}', True, used=USED),
    "task.stopped": c.StoppedTask("t", 2, True, b"1", USED),
    "task.preparing": c.PreparingTask("t", 2),
    "task.running": c.RunningTask("t", 2),
    "task.update": c.UpdateTask("t", 4, 9.0),
    "job.update": c.UpdateJob("j", -4, 9.0),
    "task.cancel": c.CancelTask("t"),
    "job.submit": c.SubmitJob("j", "ml/a", (c.Part("n", 3, REQUEST, b'{"image": "x"}'),), AFTER_A, "job", True, TRACE),
    "job.resize": c.ResizeJob("j", "n", 0, True),
    "job.cancel": c.CancelJob("j"),
    "host.set": c.SetHost("h", MACHINE, UPDATE, "no disk"),
    "host.update": replace(UPDATE, state="draining", down_at=1000.0),
    "host.remove": c.RemoveHost("h"),
    "host.heartbeat": c.Heartbeat("h", "no disk"),
    "host.sync": c.SyncHost("h", b'[1, "a"]', "e", "h.local", (("t", 2),), True, True, True),
    "quota.set": c.SetQuota(
        "ml", (("cpu", 40000), ("gpu", 0), ("tasks", 10000)), (("gpu", 1500),), 1, 2500, 0, 600.0, 30.0
    ),
    "quota.delete": c.DeleteQuota("*"),
    "policy.set": c.SetPolicy("pack", (("fit", 500),), 1, 60.0, 5, 0.0, 9.0),
    "tenant.set": c.SetTenant(c.Tenant("ml", "research/ml", "mlsvc")),
    "tenant.delete": c.DeleteTenant("ml"),
    "template.set": c.SetTemplate(c.Template("m", RENTED, ("spot",), "ml", 5, 1, 0.0, 120.0, b'{"size": "m4"}')),
    "template.delete": c.DeleteTemplate("m"),
    "host.unavailable": c.HostUnavailable("m-1"),
    "host.stopped": c.HostStopped("m-1", 7.5),
    "config.change": c.ChangeConfig((c.SetQuota("ml"), c.DeleteTenant("ml"))),
}


@pytest.mark.parametrize("kind", wire.FORMS)
def test_every_field_reaches_the_command(kind):
    assert set(SAMPLES[kind]) == {"type", *wire.FORMS[kind].__struct_encode_fields__}
    assert decode(SAMPLES[kind], wire.topic_of(kind)) == COMMANDS[kind]


@pytest.mark.parametrize("kind", wire.FORMS)
def test_null_means_absent(kind):
    for field in SAMPLES[kind]:
        without = {key: value for key, value in SAMPLES[kind].items() if key != field}
        assert decode(without | {field: None}) == decode(without)


@pytest.mark.parametrize("kind", wire.FORMS)
def test_a_message_may_have_the_fields_of_other_types_if_they_are_null(kind):
    nulls = {field: None for message in SAMPLES.values() for field in message}
    padded = nulls | SAMPLES[kind]
    if kind == "config.change":
        padded["messages"] = [nulls | inner for inner in padded["messages"]]
    assert decode(padded, wire.topic_of(kind)) == COMMANDS[kind]


def test_unknown_nulls_leave_meta_as_it_is_and_hide_no_fault():
    start = b'{"type":"task.submit","id":"t","resources":{},"nonce" : null ,'
    assert accepted(start + b'"meta":{"a": null, "b": 1.10}}').meta == b'{"a": null, "b": 1.10}'
    assert decode(start + b'"nonce":null}').message == 'the message has "nonce" twice'
    assert decode(start + b'"attempt":0}').message.startswith('unknown field "attempt"')


def test_null_means_absent_inside_maps_too():
    nulls = task(
        resources={"cpu": 1, "memory": None, "gpus": None}, require={"a": None, "b": {"min": None}}, prefer={"c": None}
    )
    assert accepted(nulls) == accepted(task())
    assert accepted(host(labels={"a": None}, overcommit={"cpu": None})) == accepted(host())


def test_a_count_may_be_written_as_a_whole_float_and_meta_stays_as_it_is():
    assert accepted(job({"count": 3.0}, priority=-2.0)) == accepted(job({"count": 3}, priority=-2))
    assert accepted(task(ports=2.0, meta=[3.0])).meta == b"[3.0]"
    assert accepted(host(ports=[[80.0, 81]], labels={"v": 1.0})) == accepted(
        host(ports=[[80, 81]], labels={"v": "1.0"})
    )


def test_schema_registry_framing_is_taken_off():
    assert accepted(b"\0\0\0\1{" + encoded(task())) == accepted(task())


def test_defaults():
    assert accepted(task()) == c.SubmitTask("t", "default", c.Request((("cpu", 1000),)), c.Terms())
    assert accepted(host()) == c.SetHost("h", c.Machine((("cpu", 1000),)), c.UpdateHost("h"))
    assert accepted(job({})) == c.SubmitJob("j", "default", (c.Part("n", 1, c.Request(())),), c.Terms(), "task")
    assert accepted({"type": "task.finish", "id": "t"}) == c.FinishTask("t", 1)


def test_empty_values_clear_the_operators_fields():
    assert accepted(host(taints=[], reserved_for="")).update == c.UpdateHost("h", None, (), "")


def test_labels_are_read_as_their_text_and_host_is_always_the_id():
    labels = accepted(host(labels={"a": True, "b": 1.0, "c": 10, "d": "", "e": 1e22, "host": "other"})).machine.labels
    assert dict(labels) == {"a": "true", "b": "1.0", "c": "10", "d": "", "e": "1e+22"}


def test_port_ranges_that_touch_are_merged():
    assert accepted(host(ports=[[20, 30], [1, 9], [10, 12], [22, 25]])).machine.ports == ((1, 12), (20, 30))


def test_a_rule_given_twice_counts_once():
    rules = [{"kind": "quorum"}, {"kind": "quorum", "level": "host", "soft": False}]
    assert accepted(task(rules=rules)).request.rules == (c.Rule("quorum"),)


def test_meta_is_untouched_but_for_line_breaks():
    meta = '{"b": 1.10,\r\n "a": [12345678901234567890123, null, "é\\n\u2028"], "b": 1e2}'
    command = accepted(b'{"type":"task.submit","id":"t","resources":{},"meta":%s}' % meta.encode())
    assert command.meta.decode() == meta.replace("\r\n", "")


@pytest.mark.parametrize("meta", [0, False, "", [], {}])
def test_an_empty_meta_is_not_an_absent_one(meta):
    assert json.loads(accepted(task(meta=meta)).meta) == meta


@pytest.mark.parametrize("id", ["tâche 1", "任务", "a:b/c", "\U0001f469\u200d\U0001f4bb", "x" * limits.ID_BYTES])
def test_ids_may_be_in_any_script(id):
    assert accepted(task(id=id, group="a:b")).id == accepted({"type": "task.finish", "id": id}).id == id


def test_the_longest_id_of_a_jobs_task_can_be_finished_and_cancelled():
    id = f"{'j' * limits.ID_BYTES}/{'n' * limits.NAME_BYTES}/{limits.JOB_TASKS - 1}"
    assert accepted(sample("task.finish", id=id)).id == accepted(sample("task.cancel", id=id)).id == id


def test_a_part_may_be_empty_if_another_is_not():
    assert [part.count for part in accepted(job({"count": 0}, {"name": "m"}, strategy="cheapest")).parts] == [0, 1]


def test_a_byte_order_mark_from_a_console_producer_is_ignored():
    assert decode(b"\xef\xbb\xbf" + encoded(task()) + b"\r", "tasks") == accepted(task())


def test_like_submissions_share_their_request_terms_and_group():
    values = [encoded(sample("task.submit", id=f"t/{n}", group=f"g{n % 2}", meta=n)) for n in range(4)]
    tasks = Decoder().decode_all(values, "tasks")
    assert all(t.request is tasks[0].request and t.terms is tasks[0].terms for t in tasks)
    assert tasks[0].group is tasks[2].group
    assert [(t.id, t.group, t.meta) for t in tasks] == [(f"t/{n}", f"g{n % 2}", b"%d" % n) for n in range(4)]


@pytest.mark.parametrize("cached_bytes", [300, 4 << 20])
def test_rules_and_requests_that_were_seen_apart_get_the_verdict_of_a_new_decoder(cached_bytes, monkeypatch):
    monkeypatch.setattr(submissions, "_CACHED_BYTES", cached_bytes)
    rules = [
        b"",
        b',"rules":null',
        b',"rules":[]',
        b',"rules":[{"kind":"affinity","name":"a:b"}]',
        b',"rules":[{"kind":"diversity","max":2}]',
        b',"rules":[{"kind":"diversity","max":2.0}]',
        b',"rules":[{"kind":"diversity","max":0}]',
        b',"rules":[{"kind":"diversity","kind":"affinity"}]',
        b',"rules":[],"rules":[{"kind":"diversity","max":2}]',
    ]
    rests = [b'{"cpu":1}', b'{"cpu":2},"priority":3,"ack":true', b'{"cpu":-1}', b'{"cpu":1,"cpu":2}']
    values = [b'{"type":"task.submit","id":"t","resources":%s%s}' % (rest, each) for rest in rests for each in rules]
    decoder = Decoder()
    for value in (*values, *reversed(values)):
        cached, fresh = decoder.decode(value, "tasks"), decode(value, "tasks")
        assert cached == fresh, value
        assert isinstance(fresh, c.Rejection) or hash(cached.request) == hash(fresh.request)


def test_a_known_request_with_known_rules_is_not_read_again():
    web, db = ([{"kind": "diversity", "name": name}] for name in ("web", "db"))
    spelt = [task(resources={"cpu": cpu}, rules=rules) for cpu, rules in ((1, web), (2, db), (1, db))]
    small, other, composed = Decoder().decode_all(list(map(encoded, spelt)), "tasks")
    assert composed == accepted(spelt[2])
    assert composed.request.resources is small.request.resources and composed.request.rules is other.request.rules


def test_submissions_that_differ_only_in_their_terms_share_their_request():
    spelt = [task(), task(priority=3), task(meta={"a": 1}, ack=True)]
    plain, urgent, noted = Decoder().decode_all(list(map(encoded, spelt)), "tasks")
    assert plain.request is urgent.request is noted.request
    assert [plain, urgent, noted] == list(map(accepted, spelt))


@pytest.mark.parametrize(
    "nth",
    [
        lambda n: task(resources={"ips": n}),
        lambda n: task(group=f"g{n}"),
        lambda n: task(time_limit=n),
        lambda n: task(resources={"ips": 1 + n % 70}, ports=1 + n // 70),
    ],
    ids=["resources", "groups", "options", "combinations"],
)
def test_the_caches_are_bounded(nth, monkeypatch):
    monkeypatch.setattr(submissions, "_CACHED_BYTES", 2000)
    decoder, values = Decoder(), [encoded(nth(n)) for n in range(1, 5000)]
    assert decoder.decode_all(values, "tasks") == [decode(value, "tasks") for value in values]
    caches = [cache for cache in vars(decoder._by_topic[None]._submissions).values() if isinstance(cache, dict)]
    assert 0 < sum(map(len, caches)) <= 1000
