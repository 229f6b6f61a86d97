# Edit this file, then run: kubectl apply -k deploy/kubernetes
# docs/kubernetes.md explains each choice.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: ipoib-agent

images:
  - name: ipoib-agent
    newName: registry.example.org/ipoib-agent # where you copied the image
    newTag: latest

labels:
  # kube-prometheus-stack ignores a PodMonitor or PrometheusRule, without a word,
  # unless this label has the name of its Helm release. `helm list -A` shows that.
  - pairs:
      release: kube-prometheus-stack

resources:
  - namespace.yaml
  - configmap.yaml
  - daemonset.yaml
  # Leave this out if you have no Node Feature Discovery:
  - nodefeaturerule.yaml
  # Leave these out if you have no Prometheus Operator:
  - podmonitor.yaml
  - prometheusrule.yaml
  # Write your own receiver into this file, and then turn it on:
  #- alertmanagerconfig.yaml

patches:
  # If the cluster has no RDMA device plugin:
  #- path: patches/privileged.yaml
  # If config.toml sets enforce = true:
  #- path: patches/enforce.yaml
