# Merge this into your own prometheus.yml. The rules expect this job name.
rule_files:
  - rules.yml

scrape_configs:
  - job_name: ipoib-agent
    scrape_interval: 30s
    static_configs:
      - targets: ["node001:19315", "node002:19315"]
        # The rules tell fabrics apart by subnet prefix and SM LID. Two fabrics
        # that share both, as two with OpenSM's defaults may, need this label.
        labels:
          fabric: main
