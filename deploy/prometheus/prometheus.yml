# Merge this into your own prometheus.yml. The rules expect this job name.
rule_files:
  - rules.yml

alerting:
  alertmanagers:
    - static_configs:
        - targets: ["localhost:9093"]

scrape_configs:
  - job_name: ipoib-agent
    scrape_interval: 30s
    static_configs:
      # Give each host by the name that it has on the fabric. A domain may follow.
      - targets: ["node001:19315", "node002:19315"]
        # If you have several fabrics, give the hosts and watchers of each their own value.
        labels:
          fabric: main
    # Watchers name hosts in lower case. This label lets the rules match a target in any case.
    relabel_configs:
      - source_labels: [instance, __address__]
        regex: ";?([^.:;]+).*"
        target_label: short_name
      - source_labels: [short_name]
        action: lowercase
        target_label: short_name
