apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: a2a-router
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: a2a-router}
  minReplicas: 3
  maxReplicas: 8
  # Memory is no guide: every node holds the whole registry, however many nodes there are.
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 80}
  behavior:
    # Open sockets stay where they are, so a new node takes load only slowly.
    scaleUp:
      stabilizationWindowSeconds: 60
      policies:
        - {type: Pods, value: 2, periodSeconds: 120}
    # Each node that goes makes all its clients reconnect.
    scaleDown:
      stabilizationWindowSeconds: 900
      policies:
        - {type: Pods, value: 1, periodSeconds: 300}
