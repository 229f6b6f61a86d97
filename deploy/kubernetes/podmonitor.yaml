# kustomization.yaml adds the label `release`, which kube-prometheus-stack needs.
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: ipoib-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ipoib-agent
  # The alert rules expect the job name ipoib-agent.
  jobLabel: app.kubernetes.io/name
  podMetricsEndpoints:
    - port: metrics
      interval: 30s
      relabelings:
        # An alert names the node, and stays the same alert when the pod is replaced.
        - {action: replace, sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: instance}
        - {action: labeldrop, regex: pod}
