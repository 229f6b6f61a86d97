# promtool test rules rules_test.yml
# ../alerts_test.go tests the alerts, on the metrics of real agents.
rule_files: [rules.yml]
tests:
  # 30 Gb/s is slower than 25, and each fabric has its own slowest port and minimum.
  - interval: 1m
    input_series:
      - {series: 'ipoib_agent_slowest_port_rate_rank{instance="sdr", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 6x60}
      - {series: 'ipoib_agent_slowest_port_rate_bytes_per_second{instance="sdr", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 3750000000x60}
      - {series: 'ipoib_agent_slowest_port_min_group_rate_bytes_per_second{instance="sdr", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 1250000000x60}
      - {series: 'ipoib_agent_slowest_port_rate_rank{instance="edr1", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 7x60}
      - {series: 'ipoib_agent_slowest_port_rate_bytes_per_second{instance="edr1", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 3125000000x60}
      - {series: 'ipoib_agent_slowest_port_min_group_rate_bytes_per_second{instance="edr1", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 1250000000x60}
      - {series: 'ipoib_agent_slowest_port_rate_rank{instance="edr2", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 7x60}
      - {series: 'ipoib_agent_slowest_port_rate_bytes_per_second{instance="edr2", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 3125000000x60}
      - {series: 'ipoib_agent_slowest_port_min_group_rate_bytes_per_second{instance="edr2", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="1"}', values: 2500000000x60}
      - {series: 'ipoib_agent_slowest_port_rate_rank{instance="other-lid", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="9"}', values: 3x60}
      - {series: 'ipoib_agent_slowest_port_rate_bytes_per_second{instance="other-lid", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="9"}', values: 1250000000x60}
      - {series: 'ipoib_agent_slowest_port_min_group_rate_bytes_per_second{instance="other-lid", device="d", port="1", pkey="0xffff", subnet_prefix="fe80", sm_lid="9"}', values: 1250000000x60}
      - {series: 'ipoib_agent_slowest_port_rate_rank{instance="other-prefix", device="d", port="1", pkey="0xffff", subnet_prefix="fec0", sm_lid="1"}', values: 18x60}
      - {series: 'ipoib_agent_slowest_port_rate_bytes_per_second{instance="other-prefix", device="d", port="1", pkey="0xffff", subnet_prefix="fec0", sm_lid="1"}', values: 25000000000x60}
      - {series: 'ipoib_agent_slowest_port_min_group_rate_bytes_per_second{instance="other-prefix", device="d", port="1", pkey="0xffff", subnet_prefix="fec0", sm_lid="1"}', values: 25000000000x60}
    promql_expr_test:
      - expr: count by (alertname, instance, sm_lid) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="IPoIBMinimumDisagrees", sm_lid="1"}', value: 1}
      - expr: max by (instance) (partition:ipoib_agent_slowest_port:bytes_per_second{subnet_prefix="fe80", sm_lid="1"})
        eval_time: 1m
        exp_samples:
          - {labels: '{instance="sdr"}', value: 3.75e9}
      - expr: partition:ipoib_agent_safe_rate:bytes_per_second * 8 / 1e9
        eval_time: 1m
        exp_samples:
          - {labels: '{subnet_prefix="fe80", sm_lid="1", pkey="0xffff"}', value: 30}
          - {labels: '{subnet_prefix="fe80", sm_lid="9", pkey="0xffff"}', value: 10}
          - {labels: '{subnet_prefix="fec0", sm_lid="1", pkey="0xffff"}', value: 200}
