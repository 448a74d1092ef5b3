global:
  scrape_interval: 5s
  evaluation_interval: 15s

rule_files: [alerts.yml]

scrape_configs:
  # The dashboard and the alerts take one `job` label for one deployment. Actors report through the learner.
  - job_name: qflock
    static_configs:
      - targets: ["learner:9400", "replay:9401"]
