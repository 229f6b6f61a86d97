# To serve the runbooks from elsewhere, replace file:///usr/share/doc/ipoib-agent.
groups:
  - name: ipoib-agent
    rules:
      # A 1 for each group of each managed port, labelled with its partition:
      # fabric, subnet_prefix, sm_lid and pkey.
      - record: group:ipoib_agent_partition:info
        expr: |
          max without (decision, reason) (ipoib_agent_decision{decision!="skip", pkey!="", reason!="pkey_missing"})
            * on (job, instance, device, port) group_left (subnet_prefix, sm_lid)
          ipoib_agent_port_info{sm_lid!="0"}

      # Ranks, not rates, because the SM has 30 Gb/s below 25.
      - record: group:ipoib_agent_port_rate_rank:partition
        expr: |
          group:ipoib_agent_partition:info
            * on (job, instance, device, port) group_left () ipoib_agent_port_rate_rank

      # The slowest port of each partition, or one of them, and its rate.
      - record: partition:ipoib_agent_slowest_port:bytes_per_second
        expr: |
          bottomk by (fabric, subnet_prefix, sm_lid, pkey) (1, group:ipoib_agent_port_rate_rank:partition) * 0
            + on (job, instance, device, port) group_left () ipoib_agent_port_rate_bytes_per_second

      # The highest group rate that locks out no port with an agent.
      - record: partition:ipoib_agent_safe_rate:bytes_per_second
        expr: max by (fabric, subnet_prefix, sm_lid, pkey) (partition:ipoib_agent_slowest_port:bytes_per_second)

      # A missing SM and a refusal have alerts of their own.
      - alert: IPoIBNotMember
        expr: |
          ipoib_agent_decision{decision!="refuse", reason!="no_sm"}
            and ignoring (decision, reason) ipoib_agent_group_member == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} is out of the group of {{ $labels.pkey }}: {{ $labels.reason }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"

      # The value is group_member: the kernel may have joined all the same.
      - alert: IPoIBRefused
        expr: ipoib_agent_decision{decision="refuse"} * ignoring (decision, reason) group_left () ipoib_agent_group_member
        for: 2m
        labels:
          severity: "{{ if eq $value 0.0 }}critical{{ else }}warning{{ end }}"
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} refuses the group of {{ $labels.pkey }}: {{ $labels.reason }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"

      # One alert for a fabric. Not by SM LID, which is 0 on a host that has booted since.
      - alert: IPoIBNoSubnetManager
        expr: |
          count by (fabric, subnet_prefix) (
            ipoib_agent_port_info and on (job, instance, device, port) ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"}
          )
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} ports of subnet {{ $labels.subnet_prefix }} get no answer from a subnet manager"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_sm"

      - alert: IPoIBCannotTell
        expr: max without (pkey, decision) (ipoib_agent_decision{reason=~"unreadable|no_umad"})
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ $labels.device }}/{{ $labels.port }}: {{ $labels.reason }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"

      - alert: IPoIBNoDevice
        expr: ipoib_agent_ports == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} has no RDMA port"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_device"

      - alert: IPoIBNoCarrier
        expr: ipoib_agent_warning{code="no_carrier"}
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} is in the group of {{ $labels.pkey }}, yet has no carrier"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_carrier"

      # 2.5, because increase() extrapolates two losses to a little over 2.
      - alert: IPoIBFlapping
        expr: increase(ipoib_agent_membership_losses_total[30m]) > 2.5
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} keeps losing the group of {{ $labels.pkey }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#flapping"

      - alert: IPoIBReloadFailed
        expr: ipoib_agent_config_last_reload_successful == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} runs on its old configuration"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#failed-reload"

      - alert: IPoIBAgentStalled
        expr: |
          min by (job, instance, fabric) (
            timestamp(ipoib_agent_last_pass_timestamp_seconds) - ipoib_agent_last_pass_timestamp_seconds
              > on (job, instance) group_left () 3 * ipoib_agent_config_interval_seconds + 60
          )
          or up{job="ipoib-agent"} == 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "the agent on {{ $labels.instance }} is stuck or does not answer"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#stalled-agent"

      - alert: IPoIBPCIeDegraded
        expr: max without (pkey, port) (ipoib_agent_warning{code="pcie_degraded"})
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "PCIe holds back {{ $labels.device }} of {{ $labels.instance }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#pcie_degraded"

      - alert: IPoIBPortSlowerThanPeers
        expr: |
          max without (pkey) (
            group:ipoib_agent_port_rate_rank:partition
              < on (fabric, subnet_prefix, sm_lid, pkey) group_left ()
            quantile by (fabric, subnet_prefix, sm_lid, pkey) (0.5, group:ipoib_agent_port_rate_rank:partition)
          )
        for: 15m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} is slower than most ports of its partition"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#slower-than-its-peers"

      - alert: IPoIBMinimumDisagrees
        expr: |
          count by (fabric, subnet_prefix, sm_lid, pkey) (
            count_values by (fabric, subnet_prefix, sm_lid, pkey) ("minimum",
              group:ipoib_agent_partition:info * ignoring (subnet_prefix, sm_lid) group_left () ipoib_agent_min_group_rate_bytes_per_second
            )
          ) > 1
        for: 30m
        labels:
          severity: warning
        annotations:
          summary: "the hosts of partition {{ $labels.pkey }} have {{ $value }} different values of min_group_rate"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-disagree-on-the-minimum"
