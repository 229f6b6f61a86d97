apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: ipoib-agent
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: ipoib-agent
  updateStrategy:
    rollingUpdate:
      # A restart ends no membership, so many nodes may update together.
      maxUnavailable: 10%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: ipoib-agent
    spec:
      nodeSelector:
        # From nodefeaturerule.yaml. Without Node Feature Discovery, set it with kubectl label.
        feature.node.kubernetes.io/infiniband.present: "true"
      # The IPoIB interfaces are in the node's network namespace.
      hostNetwork: true
      # A node may be tainted, or not ready, because its IPoIB is down.
      tolerations:
        - operator: Exists
      priorityClassName: system-node-critical
      automountServiceAccountToken: false
      enableServiceLinks: false
      containers:
        - name: ipoib-agent
          image: ipoib-agent
          args: [run, --watch-config]
          ports:
            - name: metrics
              containerPort: 19315
          # /healthz fails only if the agent is stuck. A missing subnet manager is healthy.
          readinessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 30
            timeoutSeconds: 5
            failureThreshold: 4
          resources:
            requests:
              cpu: 10m
              memory: 32Mi
            limits:
              memory: 256Mi # for a watcher of a large fabric
              # The RDMA shared device plugin passes in the umad devices. Use the
              # name that your plugin gives to all InfiniBand adapters of a node.
              # It offers none until the node has loaded ib_umad, ib_uverbs and rdma_ucm.
              rdma/hca_shared_devices_a: 1
          securityContext:
            # The umad devices and the node's folders belong to root.
            runAsUser: 0
            capabilities:
              drop: [ALL]
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            seccompProfile:
              type: RuntimeDefault
          volumeMounts:
            # A whole folder, because a subPath mount never sees a change of the ConfigMap.
            - {name: config, mountPath: /etc/ipoib-agent, readOnly: true}
            - {name: run, mountPath: /run/ipoib-agent}
            - {name: state, mountPath: /var/lib/ipoib-agent}
      volumes:
        - name: config
          configMap: {name: ipoib-agent}
        # The status socket, and the interfaces that `enforce` holds down.
        - name: run
          hostPath: {path: /run/ipoib-agent, type: DirectoryOrCreate}
        # The memory of groups, and a watcher's last snapshot and its key.
        - name: state
          hostPath: {path: /var/lib/ipoib-agent, type: DirectoryOrCreate}
