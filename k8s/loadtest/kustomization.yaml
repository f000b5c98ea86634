apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: a2a-router
resources:
  - job.yaml
images:
  - {name: a2a-router-loadtest, newName: a2a-router-loadtest, newTag: latest}
