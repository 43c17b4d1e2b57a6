# Both examples need Kubernetes 1.29 or later, which starts and stops sidecar containers in order.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server
  - agent
images:
  # Build deploy/Dockerfile, push it, and name it here.
  - name: listenmux
    newName: listenmux
    newTag: 0.2.0
