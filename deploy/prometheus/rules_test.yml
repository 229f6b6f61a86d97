# promtool test rules rules_test.yml
rule_files: [rules.yml]
tests:
  # Each fault of a host raises one alert, and a healthy host none.
  - interval: 1m
    input_series:
      - {series: 'ipoib_agent_decision{instance="well", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_group_member{instance="well", device="d", port="1", pkey="0xffff"}', values: 1x60}
      - {series: 'ipoib_agent_decision{instance="unplugged", device="d", port="1", pkey="0xffff", decision="wait", reason="link_down"}', values: 1x60}
      - {series: 'ipoib_agent_group_member{instance="unplugged", device="d", port="1", pkey="0xffff"}', values: 0x60}
      - {series: 'ipoib_agent_decision{instance="slow", device="d", port="1", pkey="0xffff", decision="refuse", reason="port_too_slow"}', values: 1x60}
      - {series: 'ipoib_agent_group_member{instance="slow", device="d", port="1", pkey="0xffff"}', values: 0x60}
      - {series: 'ipoib_agent_decision{instance="picky", device="d", port="1", pkey="0xffff", decision="refuse", reason="group_below_minimum"}', values: 1x60}
      - {series: 'ipoib_agent_group_member{instance="picky", device="d", port="1", pkey="0xffff"}', values: 1x60}
      - {series: 'ipoib_agent_decision{instance="blind", device="d", port="1", pkey="0xffff", decision="wait", reason="no_umad"}', values: 1x60}
      - {series: 'ipoib_agent_ports{instance="well"}', values: 1x60}
      - {series: 'ipoib_agent_ports{instance="bare"}', values: 0x60}
      - {series: 'ipoib_agent_config_last_reload_successful{instance="well"}', values: 1x60}
      - {series: 'ipoib_agent_config_last_reload_successful{instance="typo"}', values: 0x60}
      - {series: 'ipoib_agent_warning{instance="dark", device="d", port="1", pkey="0xffff", code="no_carrier"}', values: 1x60}
      - {series: 'ipoib_agent_warning{instance="riser", device="d", port="1", pkey="0xffff", code="pcie_degraded"}', values: 1x60}
      - {series: 'ipoib_agent_warning{instance="riser", device="d", port="1", pkey="0x8001", code="pcie_degraded"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 1m
        exp_samples: []
      - expr: count by (alertname, instance, severity) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples:
          - {labels: '{alertname="IPoIBNotMember", instance="unplugged", severity="critical"}', value: 1}
          - {labels: '{alertname="IPoIBRefused", instance="slow", severity="critical"}', value: 1}
          - {labels: '{alertname="IPoIBRefused", instance="picky", severity="warning"}', value: 1}
          - {labels: '{alertname="IPoIBCannotTell", instance="blind", severity="warning"}', value: 1}
          - {labels: '{alertname="IPoIBNoDevice", instance="bare", severity="critical"}', value: 1}
          - {labels: '{alertname="IPoIBReloadFailed", instance="typo", severity="warning"}', value: 1}
          - {labels: '{alertname="IPoIBNoCarrier", instance="dark", severity="critical"}', value: 1}
          - {labels: '{alertname="IPoIBPCIeDegraded", instance="riser", severity="warning"}', value: 1}
    alert_rule_test:
      - alertname: IPoIBNotMember
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: critical, instance: unplugged, device: d, port: "1", pkey: "0xffff", decision: wait, reason: link_down}
            exp_annotations:
              summary: "unplugged d/1 is out of the group of 0xffff: link_down"
              runbook_url: file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_down

  # An outage of the SM is one alert, even with a host that has booted since.
  - interval: 1m
    input_series:
      - {series: 'ipoib_agent_decision{instance="a", device="d", port="1", pkey="0xffff", decision="wait", reason="sa_timeout"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="a", device="d", port="1", subnet_prefix="fe80", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_decision{instance="b", device="d", port="1", pkey="0xffff", decision="wait", reason="sa_timeout"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="b", device="d", port="1", subnet_prefix="fe80", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_decision{instance="c", device="d", port="1", pkey="0xffff", decision="wait", reason="no_sm"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="c", device="d", port="1", subnet_prefix="fe80", sm_lid="0"}', values: 1x60}
      - {series: 'ipoib_agent_group_member{instance="c", device="d", port="1", pkey="0xffff"}', values: 0x60}
      - {series: 'ipoib_agent_decision{instance="elsewhere", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="elsewhere", device="d", port="1", subnet_prefix="fec0", sm_lid="1"}', values: 1x60}
    promql_expr_test:
      - expr: count by (alertname, subnet_prefix) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="IPoIBNoSubnetManager", subnet_prefix="fe80"}', value: 1}

  # Two losses are not yet flapping. An idle port is not a stalled one.
  - interval: 1m
    input_series:
      - {series: 'ipoib_agent_membership_losses_total{instance="twice", device="d", port="1", pkey="0xffff"}', values: 0 0 1 1 2x56}
      - {series: 'ipoib_agent_membership_losses_total{instance="thrice", device="d", port="1", pkey="0xffff"}', values: 0 0 1 2 3x56}
      - {series: 'ipoib_agent_last_pass_timestamp_seconds{instance="busy", device="d", port="1"}', values: 0+60x60}
      - {series: 'ipoib_agent_config_interval_seconds{instance="busy"}', values: 30x60}
      - {series: 'ipoib_agent_last_pass_timestamp_seconds{instance="stuck", device="d", port="1"}', values: 0x60}
      - {series: 'ipoib_agent_config_interval_seconds{instance="stuck"}', values: 30x60}
      - {series: 'ipoib_agent_last_pass_timestamp_seconds{instance="hourly", device="d", port="1"}', values: 0x60}
      - {series: 'ipoib_agent_config_interval_seconds{instance="hourly"}', values: 3600x60}
      - {series: 'up{job="ipoib-agent", instance="dead"}', values: 0x60}
    promql_expr_test:
      - expr: count by (alertname, instance) (ALERTS{alertstate="firing"})
        eval_time: 25m
        exp_samples:
          - {labels: '{alertname="IPoIBFlapping", instance="thrice"}', value: 1}
          - {labels: '{alertname="IPoIBAgentStalled", instance="stuck"}', value: 1}
          - {labels: '{alertname="IPoIBAgentStalled", instance="dead"}', value: 1}

  # 30 Gb/s is slower than 25, and each fabric has its own slowest port and minimum.
  - interval: 1m
    input_series:
      - {series: 'ipoib_agent_decision{instance="sdr", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="sdr", device="d", port="1", subnet_prefix="fe80", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_port_rate_rank{instance="sdr", device="d", port="1"}', values: 6x60}
      - {series: 'ipoib_agent_port_rate_bytes_per_second{instance="sdr", device="d", port="1"}', values: 3750000000x60}
      - {series: 'ipoib_agent_min_group_rate_bytes_per_second{instance="sdr", device="d", port="1", pkey="0xffff"}', values: 1250000000x60}
      - {series: 'ipoib_agent_decision{instance="edr1", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="edr1", device="d", port="1", subnet_prefix="fe80", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_port_rate_rank{instance="edr1", device="d", port="1"}', values: 7x60}
      - {series: 'ipoib_agent_port_rate_bytes_per_second{instance="edr1", device="d", port="1"}', values: 3125000000x60}
      - {series: 'ipoib_agent_min_group_rate_bytes_per_second{instance="edr1", device="d", port="1", pkey="0xffff"}', values: 1250000000x60}
      - {series: 'ipoib_agent_decision{instance="edr2", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="edr2", device="d", port="1", subnet_prefix="fe80", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_port_rate_rank{instance="edr2", device="d", port="1"}', values: 7x60}
      - {series: 'ipoib_agent_port_rate_bytes_per_second{instance="edr2", device="d", port="1"}', values: 3125000000x60}
      - {series: 'ipoib_agent_min_group_rate_bytes_per_second{instance="edr2", device="d", port="1", pkey="0xffff"}', values: 2500000000x60}
      - {series: 'ipoib_agent_decision{instance="other-lid", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="other-lid", device="d", port="1", subnet_prefix="fe80", sm_lid="9"}', values: 1x60}
      - {series: 'ipoib_agent_port_rate_rank{instance="other-lid", device="d", port="1"}', values: 3x60}
      - {series: 'ipoib_agent_port_rate_bytes_per_second{instance="other-lid", device="d", port="1"}', values: 1250000000x60}
      - {series: 'ipoib_agent_min_group_rate_bytes_per_second{instance="other-lid", device="d", port="1", pkey="0xffff"}', values: 1250000000x60}
      - {series: 'ipoib_agent_decision{instance="other-prefix", device="d", port="1", pkey="0xffff", decision="join", reason="ok"}', values: 1x60}
      - {series: 'ipoib_agent_port_info{instance="other-prefix", device="d", port="1", subnet_prefix="fec0", sm_lid="1"}', values: 1x60}
      - {series: 'ipoib_agent_port_rate_rank{instance="other-prefix", device="d", port="1"}', values: 18x60}
      - {series: 'ipoib_agent_port_rate_bytes_per_second{instance="other-prefix", device="d", port="1"}', values: 25000000000x60}
      - {series: 'ipoib_agent_min_group_rate_bytes_per_second{instance="other-prefix", device="d", port="1", pkey="0xffff"}', values: 25000000000x60}
    promql_expr_test:
      - expr: count by (alertname, instance, sm_lid) (ALERTS{alertstate="firing"})
        eval_time: 45m
        exp_samples:
          - {labels: '{alertname="IPoIBPortSlowerThanPeers", instance="sdr", sm_lid="1"}', value: 1}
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
