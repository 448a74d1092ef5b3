# Compose and the chart share these rules. The chart narrows each {job!=""} to its own release.
groups:
  - name: qflock
    rules:
      - alert: QflockNoProgress
        expr: time() - qflock_last_progress_timestamp_seconds{job!=""} > 600
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: the learner has had no steps for ten minutes"
          description: Check that actors, the replay service and Redis are up, and read the learner's log.

      # A finished learner and a dead one both stop answering. The replay service knows which it was.
      - alert: QflockLearnerDown
        expr: >-
          qflock_replay_last_open_timestamp_seconds{job!=""} > qflock_replay_last_close_timestamp_seconds{job!=""}
          unless on (job) qflock_steps_total{job!=""}
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: the job is unfinished, and has had no learner for ten minutes"
          description: Read the learner's log. When it is started again, it resumes from its last checkpoint.

      - alert: QflockNoActors
        expr: qflock_actors{job!=""} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: the learner has had no actors for five minutes"
          description: Scale the actors up, or read their logs for why they cannot join.

      - alert: QflockRedisNearLimit
        expr: qflock_redis_used_bytes{job!=""} / (qflock_redis_max_bytes{job!=""} > 0) > 0.85
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job }}: Redis is at {{ $value | humanizePercentage }} of its memory limit"
          description: Raise the limit, or lower checkpoint.every_steps so that the log is trimmed sooner.
