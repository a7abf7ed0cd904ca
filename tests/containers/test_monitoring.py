import json
import re

import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.broker.processes import eventually
from tests.containers.conftest import ROOT
from tests.containers.podman import output_of

ALERTS = ROOT / "deploy/prometheus/alerts.yml"
# Prometheus adds this one.
SCRAPE_LABELS = {"instance"}


@pytest.fixture
def panel_queries():
    dashboard = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())
    return [target["expr"] for panel in dashboard["panels"] for target in panel["targets"]]


def test_the_alert_rules_are_valid():
    assert "SUCCESS" in output_of(["promtool", "check", "rules", ALERTS])


def test_each_alert_fires_when_it_should():
    assert "SUCCESS" in output_of(["promtool", "test", "rules", ALERTS.with_name("alerts.test.yml")])


def test_the_panels_queries_are_valid(panel_queries, tmp_path):
    queries = [query.replace("$__rate_interval", "1m") for query in panel_queries]
    rules = [{"record": f"panel{index}", "expr": query} for index, query in enumerate(queries)]
    (tmp_path / "panels.yml").write_text(json.dumps({"groups": [{"name": "panels", "rules": rules}]}))
    assert f"{len(rules)} rules" in output_of(["promtool", "check", "rules", tmp_path / "panels.yml"])


def test_every_metric_and_label_that_is_named_exists(panel_queries, allotd_pool):
    allotd_pool.send(
        {"type": "host.set", "id": "h", "resources": {"cpu": 1}},
        {"type": "host.set", "id": "stays", "resources": {"cpu": 0.5}},
        {"type": "quota.set", "group": "default", "max": {"cpu": 1}},
        {"type": "tenant.set", "id": "ml"},
        {"type": "template.set", "id": "m", "resources": {"cpu": 1}, "min": 1, "max": 1},
        {"type": "nonsense"},
        *({"type": "task.submit", "id": name, "resources": {"cpu": 1}} for name in ("runs", "waits")),
    )
    allotd_pool.wait_for("task.pending", id="waits")
    allotd_pool.send({"type": "task.submit", "id": "runs", "resources": {"cpu": 2}}, {"type": "host.remove", "id": "h"})
    alert_queries = [rule["expr"] for group in yaml.safe_load(ALERTS.read_text())["groups"] for rule in group["rules"]]

    def missing():
        families = text_string_to_metric_families(allotd_pool.workers[0].get("/metrics")[1])
        labels_of = {sample.name: set(sample.labels) for family in families for sample in family.samples}
        absent = set()
        for query in alert_queries + panel_queries:
            metrics = set(re.findall(r"allotd_\w+", query))
            groupings = " ".join(re.findall(r"\b(?:by|on|without) \((.*?)\)", query))
            labels = {*re.findall(r"\w+", groupings), *re.findall(r'(\w+)="', query)}
            absent |= metrics - set(labels_of)
            absent |= labels - SCRAPE_LABELS.union(*(labels_of.get(metric, ()) for metric in metrics))
        return absent

    assert eventually(lambda: not missing(), seconds=15), missing()
