# Workers keep their state in Kafka, so they need no volume and no stable name.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: densiflow-worker
spec:
  replicas: 2
  selector:
    matchLabels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: worker }
  template:
    metadata:
      labels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: worker }
    spec:
      automountServiceAccountToken: false
      # A Service whose name starts with densiflow would otherwise set DENSIFLOW_* variables, which are settings.
      enableServiceLinks: false
      # Time to write a last checkpoint and leave the group.
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: worker
          image: densiflow
          args: [worker, -c, /etc/densiflow/densiflow.toml]
          envFrom:
            - secretRef: { name: densiflow, optional: true }
          ports:
            - { name: http, containerPort: 8321 }
          startupProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 2
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: { path: /readyz, port: http }
            periodSeconds: 5
            timeoutSeconds: 5
          resources:
            requests: { cpu: "1", memory: 1Gi }
            limits: { memory: 4Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: settings, mountPath: /etc/densiflow, readOnly: true }
            - { name: tmp, mountPath: /tmp }
      volumes:
        - name: settings
          configMap: { name: densiflow }
        - name: tmp
          emptyDir: { sizeLimit: 256Mi }
---
# Lists every worker, recovering ones too, for Prometheus's DNS discovery.
apiVersion: v1
kind: Service
metadata:
  name: densiflow-worker
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: worker }
  ports:
    - { name: http, port: 8321, targetPort: http }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: densiflow-worker
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: worker }
