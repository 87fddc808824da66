# The page has no login, so it has no Service: kubectl port-forward deployment/densiflow-view 8322
apiVersion: apps/v1
kind: Deployment
metadata:
  name: densiflow-view
spec:
  replicas: 1
  selector:
    matchLabels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: view }
  template:
    metadata:
      labels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: view }
    spec:
      automountServiceAccountToken: false
      # A Service whose name starts with densiflow would otherwise set DENSIFLOW_* variables, which are settings.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        seccompProfile: { type: RuntimeDefault }
      containers:
        - name: view
          image: densiflow
          args: [view, -c, /etc/densiflow/densiflow.toml, --http, "0.0.0.0:8322"]
          envFrom:
            - secretRef: { name: densiflow, optional: true }
          ports:
            - { name: http, containerPort: 8322 }
          startupProbe:
            tcpSocket: { port: http }
            periodSeconds: 2
            failureThreshold: 30
          livenessProbe:
            httpGet: { path: /healthz, port: http }
            periodSeconds: 20
            timeoutSeconds: 10
          readinessProbe:
            tcpSocket: { port: http }
          resources:
            requests: { cpu: 200m, memory: 512Mi }
            limits: { memory: 1Gi }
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
# Without this, any pod could read the page at this pod's address. Port forwarding and the kubelet's probes still pass.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: densiflow-view
spec:
  podSelector:
    matchLabels: { app.kubernetes.io/name: densiflow, app.kubernetes.io/component: view }
  policyTypes: [Ingress]
