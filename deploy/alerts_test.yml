# For `promtool test rules`. Each alert fires for the job `sick`, no sooner than it should, and for no other job.
rule_files: [chart/files/alerts.yml]
evaluation_interval: 1m

tests:
  - name: no progress
    interval: 1m
    input_series:
      - {series: 'qflock_last_progress_timestamp_seconds{job="sick"}', values: 0 60 120x20}
      - {series: 'qflock_last_progress_timestamp_seconds{job="well"}', values: 0+60x22}
      - {series: 'qflock_last_progress_timestamp_seconds{job="finished"}', values: 0 60 120 stale}
    alert_rule_test:
      - {eval_time: 12m, alertname: QflockNoProgress, exp_alerts: []}
      - eval_time: 13m
        alertname: QflockNoProgress
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: "sick: the learner has had no steps for ten minutes"
              description: Check that actors, the replay service and Redis are up, and read the learner's log.

  - name: learner down
    interval: 1m
    input_series:
      - {series: 'qflock_replay_last_open_timestamp_seconds{job="sick", instance="replay"}', values: 1x20}
      - {series: 'qflock_replay_last_close_timestamp_seconds{job="sick", instance="replay"}', values: 0x20}
      - {series: 'qflock_steps_total{job="sick", instance="learner"}', values: 0 100 stale}
      - {series: 'qflock_replay_last_open_timestamp_seconds{job="well", instance="replay"}', values: 1x20}
      - {series: 'qflock_replay_last_close_timestamp_seconds{job="well", instance="replay"}', values: 0x20}
      - {series: 'qflock_steps_total{job="well", instance="learner"}', values: 0+100x20}
      - {series: 'qflock_replay_last_open_timestamp_seconds{job="finished", instance="replay"}', values: 1x20}
      - {series: 'qflock_replay_last_close_timestamp_seconds{job="finished", instance="replay"}', values: 0 0 90x18}
      - {series: 'qflock_steps_total{job="finished", instance="learner"}', values: 0 100 stale}
      - {series: 'qflock_replay_last_open_timestamp_seconds{job="idle", instance="replay"}', values: 0x20}
      - {series: 'qflock_replay_last_close_timestamp_seconds{job="idle", instance="replay"}', values: 0x20}
    alert_rule_test:
      - {eval_time: 11m, alertname: QflockLearnerDown, exp_alerts: []}
      - eval_time: 12m
        alertname: QflockLearnerDown
        exp_alerts:
          - exp_labels: {job: sick, instance: replay, severity: warning}
            exp_annotations:
              summary: "sick: the job is unfinished, and has had no learner for ten minutes"
              description: Read the learner's log. When it is started again, it resumes from its last checkpoint.

  - name: no actors
    interval: 1m
    input_series:
      - {series: 'qflock_actors{job="sick"}', values: 2 2 0x10}
      - {series: 'qflock_actors{job="restarted"}', values: 2 2 0 0 0 1x7}
    alert_rule_test:
      - {eval_time: 6m, alertname: QflockNoActors, exp_alerts: []}
      - eval_time: 7m
        alertname: QflockNoActors
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: "sick: the learner has had no actors for five minutes"
              description: Scale the actors up, or read their logs for why they cannot join.

  - name: Redis near its limit
    interval: 1m
    input_series:
      - {series: 'qflock_redis_used_bytes{job="sick"}', values: 500 900x5}
      - {series: 'qflock_redis_max_bytes{job="sick"}', values: 1000x6}
      - {series: 'qflock_redis_used_bytes{job="well"}', values: 840x6}
      - {series: 'qflock_redis_max_bytes{job="well"}', values: 1000x6}
      - {series: 'qflock_redis_used_bytes{job="unlimited"}', values: 900x6}
      - {series: 'qflock_redis_max_bytes{job="unlimited"}', values: 0x6}
    alert_rule_test:
      - {eval_time: 2m, alertname: QflockRedisNearLimit, exp_alerts: []}
      - eval_time: 3m
        alertname: QflockRedisNearLimit
        exp_alerts:
          - exp_labels: {job: sick, severity: warning}
            exp_annotations:
              summary: "sick: Redis is at 90% of its memory limit"
              description: Raise the limit, or lower checkpoint.every_steps so that the log is trimmed sooner.
