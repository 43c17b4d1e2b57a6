apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - server.yaml
configMapGenerator:
  - name: mcp-server-listenmux
    files: [listenmux.yaml]
    # The gateway reloads the file. A new name would replace the pods.
    options: {disableNameSuffixHash: true}
