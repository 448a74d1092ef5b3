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


def assert_panel_shows(folder, board, legend, series, values, expected):
    """`series` has one of `values` each minute. `expected` gives the figures that are drawn at some of the minutes."""
    targets = [target for panel in board["panels"] for target in panel.get("targets", [])]
    (query,) = [target["expr"] for target in targets if target["legendFormat"] == legend]
    query = query.replace("$job", "a").replace("$__rate_interval", "2m30s")
    cases = [
        {"expr": query, "eval_time": f"{minute}m", "exp_samples": [{"labels": "{}", "value": each} for each in drawn]}
        for minute, drawn in expected.items()
    ]
    given = [{"series": series + '{job="a"}', "values": values}]
    tests = [{"interval": "1m", "input_series": given, "promql_expr_test": cases}]
    (folder / "test.yml").write_text(json.dumps({"tests": tests}))
    tool("promtool", "test", "rules", folder / "test.yml")


@needs_promtool
@pytest.mark.parametrize(
    ("legend", "series"), [("consumed", "qflock_steps_total"), ("samples", "qflock_samples_total")]
)
def test_a_return_to_a_checkpoint_is_not_drawn_as_a_burst(tmp_path, board, legend, series):
    """`rate` takes a counter that falls to have begun again from zero, and would count the whole run once more."""
    values = "900000+60x4 900000+60x4"
    assert_panel_shows(tmp_path, board, legend, series, values, {4: [1], 5: [], 6: [], 9: [1]})


@needs_promtool
def test_the_time_since_the_last_step_grows_when_the_learner_is_gone(tmp_path, board):
    series = "qflock_last_progress_timestamp_seconds"
    assert_panel_shows(tmp_path, board, "idle", series, "0 60 120 stale", {2: [0], 62: [3600]})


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
