# Two poolers behind the service pgtether. Set the image, and make the secret first:
#   kubectl create secret generic pgtether --from-file=url=./database-url
# docs/containers.md explains the rest.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pgtether
spec:
  replicas: 2
  strategy:
    # One pod more than replicas runs during an update, and opens servers too.
    rollingUpdate: { maxSurge: 1, maxUnavailable: 0 }
  selector:
    matchLabels: { app: pgtether }
  template:
    metadata:
      labels: { app: pgtether }
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false
      # Longer than the drain.
      terminationGracePeriodSeconds: 30
      securityContext:
        runAsNonRoot: true
        fsGroup: 1000
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: pgtether
          image: pgtether:0.1.0
          env:
            - { name: DATABASE_URL_FILE, value: "/run/secrets/pgtether/url" }
            - { name: PGTETHER_DEFAULT_POOL_SIZE, value: "20" }
            - { name: PGTETHER_LOG_FORMAT, value: "json" }
            # Probes come to the pod's address.
            - { name: PGTETHER_HTTP_ADDR, value: "*" }
            - { name: PGTETHER_DRAIN_ON_SIGTERM, value: "on" }
            - { name: PGTETHER_DRAIN_DELAY, value: "5" }
            - { name: PGTETHER_DRAIN_TIMEOUT, value: "25" }
          ports:
            - { name: postgres, containerPort: 6432 }
            - { name: http, containerPort: 9127 }
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 2
            timeoutSeconds: 2
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          resources:
            requests: { cpu: 500m, memory: 192Mi }
            limits: { memory: 512Mi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: secret, mountPath: /run/secrets/pgtether, readOnly: true }
      volumes:
        - name: secret
          secret: { secretName: pgtether, defaultMode: 0440 }
---
apiVersion: v1
kind: Service
metadata:
  name: pgtether
spec:
  selector: { app: pgtether }
  # A cancel request is a new connection, and must reach the pod that has its session.
  sessionAffinity: ClientIP
  sessionAffinityConfig:
    clientIP: { timeoutSeconds: 86400 }
  ports:
    - { name: postgres, port: 6432, targetPort: postgres }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pgtether
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: pgtether }
