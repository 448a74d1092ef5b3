# A Ray cluster for `qflock train --ray-address`, under the KubeRay operator. The learner and the replay service run
# in the head pod, and the actors on the workers. docs/deploy.md has the commands.
apiVersion: ray.io/v1
kind: RayCluster
metadata:
  name: qflock
spec:
  rayVersion: "2.61.0"
  authOptions: {mode: token}
  headGroupSpec:
    rayStartParams:
      num-cpus: "0" # Keeps the actors off the learner's cores.
      include-dashboard: "false"
      node-manager-port: "6380"
    template:
      spec:
        automountServiceAccountToken: false
        enableServiceLinks: false
        securityContext: &user
          runAsNonRoot: true
          runAsUser: 1000
          fsGroup: 1000
          seccompProfile: {type: RuntimeDefault}
        containers:
          - name: ray-head
            image: &image qflock:0.1.0
            securityContext: &confined
              allowPrivilegeEscalation: false
              capabilities: {drop: [ALL]}
            env: &env
              - {name: RAY_USAGE_STATS_ENABLED, value: "0"}
            # KubeRay's own probes ask Ray's dashboard agent, whose libraries the image does not have.
            readinessProbe: &raylet
              tcpSocket: {port: 6380}
              initialDelaySeconds: 10
              failureThreshold: 12
            livenessProbe: *raylet
            resources:
              requests: {cpu: 2, memory: 8Gi}
              limits: {memory: 8Gi}
            volumeMounts:
              - {name: results, mountPath: /runs}
              - {name: bootstrap, mountPath: /tmp/ray_bootstrap_config.yaml, subPath: config.yaml}
        volumes:
          - name: results
            persistentVolumeClaim: {claimName: qflock-ray-results}
          - name: bootstrap
            configMap: {name: qflock-ray-bootstrap}
  workerGroupSpecs:
    - groupName: actors
      replicas: 2
      minReplicas: 0
      maxReplicas: 64
      rayStartParams:
        node-manager-port: "6380"
      template:
        spec:
          automountServiceAccountToken: false
          enableServiceLinks: false
          securityContext: *user
          containers:
            - name: ray-worker
              image: *image
              securityContext: *confined
              env: *env
              readinessProbe: *raylet
              livenessProbe: *raylet
              resources:
                requests: {cpu: 4, memory: 4Gi}
                limits: {memory: 4Gi}
---
# Unless it finds this file in its home, Ray's head asks the cloud metadata addresses where it is.
apiVersion: v1
kind: ConfigMap
metadata:
  name: qflock-ray-bootstrap
data:
  config.yaml: "{}"
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: qflock-ray-results
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: {storage: 20Gi}
