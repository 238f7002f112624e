# Two gateways on one Redis, which a proxy reaches at rl:8080. Before `kubectl apply -f`, set the
# URL, the image and the rules, and give the proxy's pods the label rl-client=true.

apiVersion: v1
kind: Secret
metadata:
  name: rl
stringData:
  RL_URL: redis://app:a-long-password@redis:6379
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: rl
data:
  # The gateways pick up a change without a restart.
  rl.toml: |
    listen = "0.0.0.0:8080"
    # The caller is the address that the proxy names last. Count a load balancer that Caddy or
    # Traefik trusts as one more hop.
    trusted_hops = 1
    exempt = ["/health"]

    [[limit]]
    policy = "100/minute"
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: rl
spec:
  replicas: 2
  strategy:
    rollingUpdate: {maxUnavailable: 0}
  selector:
    matchLabels: {app: rl}
  template:
    metadata:
      labels: {app: rl}
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "8080"
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: rl}
      containers:
        - name: rl
          image: rl-gateway:latest
          imagePullPolicy: IfNotPresent
          envFrom:
            - secretRef: {name: rl}
          ports:
            - {name: http, containerPort: 8080}
          volumeMounts:
            - {name: rules, mountPath: /etc/rl, readOnly: true}
          # Neither probe fails while Redis is down.
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 2
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          # A gateway keeps answering until the proxies have heard that it leaves.
          lifecycle:
            preStop:
              exec: {command: [sleep, "5"]}
          resources:
            requests: {cpu: 100m, memory: 128Mi}
            limits: {memory: 512Mi}
          securityContext:
            runAsNonRoot: true
            readOnlyRootFilesystem: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        - name: rules
          configMap: {name: rl}
---
apiVersion: v1
kind: Service
metadata:
  name: rl
spec:
  selector: {app: rl}
  ports:
    - {name: http, port: 8080, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: rl
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: rl}
---
# Whoever reaches a gateway can spend any caller's quota. Only pods with this label may, in any
# namespace: the proxies and Prometheus.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: rl
spec:
  podSelector:
    matchLabels: {app: rl}
  ingress:
    - from:
        - namespaceSelector: {}
          podSelector:
            matchLabels: {rl-client: "true"}
