# kubectl apply -k deploy/kubernetes
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - worker.yaml
  - view.yaml
# Push the image that deploy/Dockerfile builds, and name it here.
images:
  - name: densiflow
    newName: registry.example.com/densiflow
    newTag: 0.3.0
# The map's name carries a hash of the file, so a change of settings restarts the pods.
configMapGenerator:
  - name: densiflow
    files: [densiflow.toml]
