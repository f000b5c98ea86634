apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: a2a-router
resources:
  - namespace.yaml
  - deployment.yaml
  - service.yaml
  - ingress.yaml
  - autoscaler.yaml
  - disruption-budget.yaml
  - network-policy.yaml
# Its name carries a hash, so a change of settings rolls the pods.
configMapGenerator:
  - name: a2a-router
    literals:
      - A2A_LISTEN=0.0.0.0:3000
      - A2A_METRICS_LISTEN=0.0.0.0:9464
      - A2A_LOG_FORMAT=json
      - A2A_DRAIN_PERIOD=10s
