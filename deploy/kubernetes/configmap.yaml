# The agents reload by themselves when this changes. docs/configuration.md lists the settings.
apiVersion: v1
kind: ConfigMap
metadata:
  name: ipoib-agent
data:
  config.toml: |
    # SR-IOV functions move in and out of pods, so watch physical functions only.
    virtual_functions = false

    # Name each partition whose interfaces live in pods, where the agent cannot see them.
    # [[group]]
    # pkey = 0x8010

    # The agents of these nodes watch the whole fabric. Give each node's short host name.
    # [fabric]
    # watchers = ["mgmt1", "mgmt2"]

    # The SA key is optional. Put it in the watchers' own folder, with mode 0600: a
    # Secret would hand it to every node.
    # [sa]
    # key_file = "/var/lib/ipoib-agent/sa.key"
