# Has Node Feature Discovery label the nodes that have an InfiniBand adapter. Its
# own label rdma.capable goes by vendor, so nodes with only Ethernet have it too.
apiVersion: nfd.k8s-sigs.io/v1alpha1
kind: NodeFeatureRule
metadata:
  name: ipoib-agent
spec:
  rules:
    - name: infiniband
      labels:
        feature.node.kubernetes.io/infiniband.present: "true"
      matchAny:
        # The PCI classes of InfiniBand, Omni-Path, and early InfiniBand adapters.
        - matchFeatures:
            - feature: pci.device
              matchExpressions:
                class: {op: In, value: ["0207", "0208", "0c06"]}
        # A ConnectX-3 that can do InfiniBand calls itself "other network controller".
        - matchFeatures:
            - feature: pci.device
              matchExpressions:
                class: {op: In, value: ["0280"]}
                vendor: {op: In, value: ["15b3"]}
