# Required: the name and tag that you gave the image of deploy/Dockerfile.
image: ""
imagePullPolicy: IfNotPresent
imagePullSecrets: []

# The coordinator's rowcall.yaml.
config:
  databases: {}
# A Secret whose keys appear as files beside rowcall.yaml: the databases' passwords and certificates.
configSecret: ""

# A Secret with the keys token, worker-token and secret-key. Default: one is generated.
keysSecret: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, for the name RELEASE-coordinator.NAMESPACE.svc. Default: one is generated.
  secret: ""
  # Serve plain HTTP/2, because a service mesh encrypts it.
  mesh: false

archive:
  # A PersistentVolumeClaim for file archives, which every worker and the coordinator mount at once.
  existingClaim: ""

# "[::]" in an IPv6 cluster.
listenHost: 0.0.0.0
# Where to send traces, by OTLP over gRPC.
otlpEndpoint: ""

coordinator:
  # Further flags, such as [--retention, 90d].
  args: []
  env: []
  storage: 10Gi
  storageClass: ""
  resources:
    requests: {cpu: 250m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

worker:
  slots: 4
  # Used only without the autoscaler.
  replicas: 2
  # How long a stopping worker has to end its shards.
  drainSeconds: 120
  # Disk for sorting tables that have no usable index.
  spillLimit: 20Gi
  env: []
  resources:
    requests: {cpu: 500m, memory: 256Mi}
    limits: {memory: 1Gi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}

autoscaler:
  enabled: true
  minReplicas: 1
  maxReplicas: 8
  cpuPercent: 70
  # Above 0, also aim for this many pending shards a worker. It needs an adapter for external metrics.
  pendingShardsPerWorker: 0

networkPolicy:
  enabled: true
  # NetworkPolicy peers that may call the API, besides the release's own pods.
  clients: []
  # Peers that may read the metrics.
  scrapers: []

# Commands to run on a schedule:
#   nightly: {schedule: "0 2 * * *", timeZone: Etc/UTC, args: [compare, main, replica]}
cronJobs: {}

# The pods of cronJobs.
client:
  # How often to run a command again after exit status 2.
  retries: 2
  env: []
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
  podAnnotations: {}
  nodeSelector: {}
  tolerations: []
  affinity: {}
