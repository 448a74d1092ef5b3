# The job's settings, with the keys of docs/settings.md. Left empty, the job is Pong, to a score of 18.
job: {}
# The run's directory on the volume. By default it is named after the job, so another job gets another.
run: ""

# Built from the repository's Dockerfile, and pushed to where the cluster can pull it.
image: qflock:0.1.0
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# A Secret whose key `token` admits a role to the others. By default the chart makes one, and keeps it on upgrades.
tokenSecret: ""
# A Secret with tls.crt, tls.key and ca.crt, to encrypt gRPC. The certificate's DNS name is the release's name.
tlsSecret: ""

# For every pod but Redis. With the containers' own settings, it meets the restricted pod security level.
podSecurityContext:
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000

# Each of the four roles takes image, env, resources, nodeSelector, tolerations and affinity.
learner:
  # NVIDIA GPUs, 0 or 1. A GPU needs the CUDA variant as learner.image.
  gpus: 0
  # Failures after which the Job gives up. Evictions do not count, and bad settings end it at once.
  backoffLimit: 10
  image: ""
  env: []
  resources:
    requests: {cpu: 2, memory: 4Gi}
    # By default replay takes at most half of this. A million Atari frames take 7 GB.
    limits: {memory: 12Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

actor:
  # Left out, there is one pod at first, and upgrades keep whatever `kubectl scale` or an autoscaler has set.
  replicas: null
  # Ray actors in each pod. With 0 a pod is one plain process. Raise the resources with it.
  rayActors: 0
  image: ""
  env: []
  resources:
    requests: {cpu: 1, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

replay:
  image: ""
  env: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

redis:
  # An outside Redis, as redis://host:port or rediss://host:port with no password. By default the chart runs one.
  url: ""
  # A Secret with the key `password`. By default the chart's own Redis gets a random one, and an outside one none.
  passwordSecret: ""
  # Keep it to half the memory limit, since Redis forks to rewrite its file.
  maxMemory: 1gb
  size: 8Gi
  storageClass: ""
  podSecurityContext:
    runAsUser: 999
    runAsGroup: 1000
    fsGroup: 1000
  # CRI-O refuses a name without a registry.
  image: docker.io/library/redis:8.8.0-alpine
  env: []
  resources:
    requests: {cpu: 250m, memory: 512Mi}
    limits: {memory: 2Gi}
  nodeSelector: {}
  tolerations: []
  affinity: {}

# The volume of run directories. `helm uninstall` leaves it.
results:
  size: 20Gi
  storageClass: ""
  # A PersistentVolumeClaim to use instead.
  existingClaim: ""
  # Run a pod that mounts the volume read-only, to copy results from once the learner has exited.
  reader: false

networkPolicy:
  # Admit only the connections that the roles make to each other, and scrapes.
  enabled: true
  # Who may read the metrics, as NetworkPolicy peers. By default, any pod in the cluster.
  metricsFrom:
    - namespaceSelector: {}

monitoring:
  # A ServiceMonitor and a PrometheusRule, for the Prometheus Operator.
  serviceMonitor: false
  # A ConfigMap that Grafana's sidecar loads. It shows every release, so one release's is enough.
  dashboard: false
  # Labels by which your Prometheus selects them.
  labels: {}
