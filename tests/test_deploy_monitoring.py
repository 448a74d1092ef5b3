"""The dashboard and the alerts. test_deploy_training.py puts their queries to a live Prometheus."""

import json
import os
import shutil
from collections import Counter
from itertools import product

import pytest

from deploy_grafana import faults
from deploy_tools import CHART, DASHBOARD, TOOLS, documents, rendered, tool
from support import ROOT

needs_promtool = pytest.mark.skipif(
    not (TOOLS / "promtool").exists() and not os.environ.get("CI"), reason="promtool could not be installed"
)


@pytest.fixture
def board():
    return json.loads(DASHBOARD.read_text())


def test_the_dashboard_fits_grafanas_schema(board):
    assert faults(board) == []


@pytest.mark.parametrize(
    ("sound", "spoilt"),
    [
        ('"gridPos"', '"gridpos"'),
        ('"legendFormat"', '"legend"'),
        ('"mode": "normal"', '"mode": "stacked"'),
        ('"colorMode": "none"', '"colorMode": "off"'),
        ('"min": 0', '"min": "0"'),
        ('"schemaVersion": 42,', ""),
    ],
)
def test_the_schema_check_notices_a_mistake(sound, spoilt):
    assert faults(json.loads(DASHBOARD.read_text().replace(sound, spoilt, 1)))


def test_panels_fill_the_grid_without_overlap(board):
    places = [panel["gridPos"] for panel in board["panels"]]
    cells = [product(range(at["x"], at["x"] + at["w"]), range(at["y"], at["y"] + at["h"])) for at in places]
    height = max(at["y"] + at["h"] for at in places)
    assert Counter(cell for some in cells for cell in some) == Counter(product(range(24), range(height)))
    assert len({panel["id"] for panel in board["panels"]}) == len(places)


@needs_promtool
def test_each_alert_fires_in_its_test():
    tool("promtool", "test", "rules", "deploy/alerts_test.yml")
    (rules,) = documents((CHART / "files/alerts.yml").read_text())
    (tests,) = documents((ROOT / "deploy/alerts_test.yml").read_text())
    fired = {case["alertname"] for test in tests["tests"] for case in test["alert_rule_test"] if case["exp_alerts"]}
    assert fired == {rule["alert"] for group in rules["groups"] for rule in group["rules"]}


@needs_promtool
def test_prometheus_accepts_its_config(tmp_path):
    for file in (ROOT / "deploy/compose/prometheus.yml", CHART / "files/alerts.yml"):
        shutil.copy(file, tmp_path)
    assert "4 rules found" in tool("promtool", "check", "config", tmp_path / "prometheus.yml").stdout


@needs_promtool
def test_the_chart_watches_only_its_own_release(tmp_path, board):
    objects = rendered(monitoring={"serviceMonitor": True, "dashboard": True, "labels": {"release": "stack"}})
    monitor, rules, config = (objects[kind, "monitoring"] for kind in ("ServiceMonitor", "PrometheusRule", "ConfigMap"))
    assert all(each["metadata"]["labels"]["release"] == "stack" for each in (monitor, rules, config))
    assert json.loads(config["data"]["qflock.json"]) == board

    (endpoint,) = monitor["spec"]["endpoints"]
    for role in ("learner", "replay"):
        service = objects["Service", role]
        assert monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
        assert endpoint["port"] in [port["name"] for port in service["spec"]["ports"]]

    job = endpoint["relabelings"][0]["replacement"]
    for rule in rules["spec"]["groups"][0]["rules"]:
        assert rule["expr"].count(f'{{job="{job}"}}') == rule["expr"].count("qflock_")
    (tmp_path / "rules.yml").write_text(json.dumps(rules["spec"]))
    assert "4 rules found" in tool("promtool", "check", "rules", tmp_path / "rules.yml").stdout
