# `docker compose up` trains Pong into results/pong, with a dashboard at http://localhost:3000.
# docs/deploy.md is the manual. These variables come from the shell or from a .env file:
#
#   QFLOCK_JOB           the name of a file in deploy/jobs, less its .yaml, or a Gymnasium id
#   QFLOCK_RUN           the run's folder under results/; by default the job's name
#   QFLOCK_USER          the uid:gid that owns the results
#   QFLOCK_RAY_ACTORS    Ray actors in each actor container; by default it is one plain process
#   QFLOCK_REDIS_MEMORY  Redis's limit
#   QFLOCK_BASE_IMAGE    what the image is built on
#   GRAFANA_PORT, PROMETHEUS_PORT
name: qflock

x-confined: &confined
  read_only: true
  tmpfs: ["/tmp:mode=1777,exec"] # It is HOME, where a simulator may compile or unpack its code.
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  restart: unless-stopped
  depends_on:
    setup: {condition: service_completed_successfully}

x-image: &image
  image: qflock:cpu
  pull_policy: never # `setup` builds it.

x-role: &role
  <<: [*confined, *image]
  init: true
  user: &user ${QFLOCK_USER:-1000:1000}

x-environment: &environment
  QFLOCK_TOKEN_FILE: /secrets/token/value
  QFLOCK_LEARNER: learner:7400
  QFLOCK_REPLAY: replay:7401

x-health: &health {interval: 30s, timeout: 15s, start_period: 2m}

services:
  # Makes the secrets once, hands results/ to the user, and exits.
  setup:
    <<: *image
    build:
      context: .
      args:
        BASE_IMAGE: ${QFLOCK_BASE_IMAGE:-python:3.14-slim}
    entrypoint: [sh, /setup.sh]
    command: [*user]
    user: "0:0"
    network_mode: none
    volumes:
      - ./deploy/compose/setup.sh:/setup.sh:ro
      - ./results:/runs
      - token:/secrets/token
      - redis-password:/secrets/redis
      - grafana-password:/secrets/grafana

  redis:
    <<: *confined
    image: redis:8.8.0-alpine
    entrypoint: [sh, /scripts/redis.sh]
    command: ["${QFLOCK_REDIS_MEMORY:-1gb}"]
    user: "999:1000"
    networks: [store]
    volumes:
      - ./deploy/chart/files/redis.sh:/scripts/redis.sh:ro
      - redis-password:/secrets/redis:ro
      - redis:/data

  replay:
    <<: *role
    command: serve replay --listen 0.0.0.0:7401 --metrics-port 9401
    environment:
      <<: *environment
      QFLOCK_REDIS: redis://redis:6379
      QFLOCK_REDIS_PASSWORD_FILE: /secrets/redis/value
    networks: [default, store]
    volumes:
      - token:/secrets/token:ro
      - redis-password:/secrets/redis:ro
    healthcheck:
      <<: *health
      test: [CMD, qflock, health, --ready, "localhost:7401"]

  learner:
    <<: *role
    entrypoint: [sh, /learner.sh]
    command: --listen 0.0.0.0:7400 --metrics-port 9400
    environment:
      <<: *environment
      JOB: ${QFLOCK_JOB:-pong}
      RUN: ${QFLOCK_RUN:-}
    restart: on-failure:10 # A finished job exits with 0, and stays down.
    stop_grace_period: 2m # It checkpoints first.
    volumes:
      - ./deploy/compose/learner.sh:/learner.sh:ro
      - ./deploy/jobs:/jobs:ro
      - ./results:/runs
      - token:/secrets/token:ro
    healthcheck:
      <<: *health
      test: [CMD, qflock, health, "localhost:7400"]

  actor:
    <<: *role
    command: serve actor --listen 127.0.0.1:7402 ${QFLOCK_RAY_ACTORS:+--actors=$QFLOCK_RAY_ACTORS}
    environment: *environment
    scale: 2
    volumes:
      - ./deploy/jobs:/jobs:ro
      - token:/secrets/token:ro
    healthcheck:
      <<: *health
      test: [CMD, qflock, health, "localhost:7402"]

  prometheus:
    <<: *confined
    image: prom/prometheus:v3.5.0
    entrypoint: [prometheus]
    command: --config.file=/config/prometheus.yml --storage.tsdb.path=/prometheus
    user: "65534:65534"
    ports: ["127.0.0.1:${PROMETHEUS_PORT:-9090}:9090"]
    volumes:
      - ./deploy/compose/prometheus.yml:/config/prometheus.yml:ro
      - ./deploy/chart/files/alerts.yml:/config/alerts.yml:ro
      - prometheus:/prometheus

  grafana:
    <<: *confined
    image: grafana/grafana:12.3.1
    ports: ["127.0.0.1:${GRAFANA_PORT:-3000}:3000"]
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      GF_AUTH_ANONYMOUS_ORG_ROLE: Viewer
      GF_SECURITY_ADMIN_PASSWORD__FILE: /secrets/grafana/value
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /dashboards/qflock.json
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_ANALYTICS_CHECK_FOR_UPDATES: "false"
      GF_ANALYTICS_CHECK_FOR_PLUGIN_UPDATES: "false"
      GF_NEWS_NEWS_FEED_ENABLED: "false"
      GF_PLUGINS_PREINSTALL_DISABLED: "true"
    volumes:
      - ./deploy/compose/grafana-datasources.yml:/etc/grafana/provisioning/datasources/qflock.yml:ro
      - ./deploy/compose/grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/qflock.yml:ro
      - ./deploy/chart/files/dashboard.json:/dashboards/qflock.json:ro
      - grafana-password:/secrets/grafana:ro
      - grafana:/var/lib/grafana

networks:
  store: {internal: true} # Only the replay service can reach Redis.

volumes:
  redis:
  prometheus:
  grafana:
  # A volume for each secret, so that a service sees only those that it needs.
  token:
  redis-password:
  grafana-password:
