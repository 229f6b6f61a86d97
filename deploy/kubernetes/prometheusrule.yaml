# Made from ../prometheus/rules.yml by: go test ./deploy -run PrometheusRule -update
# kustomization.yaml adds the label `release`, which kube-prometheus-stack needs.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ipoib-agent
spec:
  groups:
    - name: ipoib-agent
      rules:
        - record: group:ipoib_agent_partition:info
          expr: |
            max without (decision, reason) (ipoib_agent_decision{decision!="skip", pkey!="", reason!="pkey_missing"})
              * on (job, instance, device, port) group_left (subnet_prefix, sm_lid)
            ipoib_agent_port_info{sm_lid!="0"}
        - record: group:ipoib_agent_port_rate_rank:partition
          expr: |
            group:ipoib_agent_partition:info
              * on (job, instance, device, port) group_left () ipoib_agent_port_rate_rank
        - record: partition:ipoib_agent_slowest_port:bytes_per_second
          expr: |
            bottomk by (fabric, subnet_prefix, sm_lid, pkey) (1, group:ipoib_agent_port_rate_rank:partition) * 0
              + on (job, instance, device, port) group_left () ipoib_agent_port_rate_bytes_per_second
        - record: partition:ipoib_agent_safe_rate:bytes_per_second
          expr: max by (fabric, subnet_prefix, sm_lid, pkey) (partition:ipoib_agent_slowest_port:bytes_per_second)
        - record: group:ipoib_agent_fault:ip_works
          expr: |
            ipoib_agent_decision * ignoring (decision, reason) group_left () (ipoib_agent_group_member == 0)
            or on (job, instance, device, port, pkey)
            label_replace(ipoib_agent_warning{code="no_carrier"} * 0, "reason", "no_carrier", "", "")
            or on (job, instance, device, port, pkey)
            ipoib_agent_decision{decision="refuse"} * ignoring (decision, reason) group_left () ipoib_agent_group_member
        - record: group:ipoib_agent_unanswered:info
          expr: |
            ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"}
              * on (job, instance, device, port) group_left (subnet_prefix) ipoib_agent_port_info
        - record: host:ipoib_agent_unmet:info
          expr: |
            (ipoib_agent_expectation_met == 0) + 1
              unless on (job, instance) (group:ipoib_agent_fault:ip_works == 0 or ipoib_agent_ports == 0)
        - record: port:ipoib_agent_stalled:seconds
          expr: |
            timestamp(ipoib_agent_last_pass_timestamp_seconds) - ipoib_agent_last_pass_timestamp_seconds
              > on (job, instance) group_left () 3 * ipoib_agent_config_interval_seconds + 60
        - record: host:ipoib_agent_last_member:timestamp_seconds
          expr: |
            max without (device, port, pkey) (timestamp(ipoib_agent_group_member == 1))
            or (host:ipoib_agent_last_member:timestamp_seconds and on (job, instance) up)
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: subnet_manager}
          expr: |
            group:ipoib_agent_unanswered:info and on (fabric) (
              count by (fabric) (count by (fabric, instance) (group:ipoib_agent_unanswered:info))
                >= clamp_min(count by (fabric) (ipoib_agent_ports > 0) / 10, 3)
              or count by (fabric) (group:ipoib_agent_unanswered:info)
                unless on (fabric) ipoib_agent_decision{decision=~"join|create|refuse"}
            )
        - record: group:ipoib_agent_partition_fault:ip_works
          expr: |
            group:ipoib_agent_fault:ip_works{reason!~"no_guid|link_down|no_sm|no_carrier"}
              * on (job, instance, device, port) group_left (subnet_prefix, sm_lid) ipoib_agent_port_info
              unless on (job, instance, device, port, reason)
            (group:ipoib_agent_fault:ip_works{reason=~"port_too_slow|port_below_minimum"}
              and on (job, instance, device, port) ipoib_agent_warning{code="link_degraded"})
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: partition}
          expr: |
            group:ipoib_agent_partition_fault:ip_works and on (fabric, subnet_prefix, sm_lid, pkey, reason)
            count by (fabric, subnet_prefix, sm_lid, pkey, reason) (
              count by (fabric, subnet_prefix, sm_lid, pkey, reason, instance) (group:ipoib_agent_partition_fault:ip_works)
            ) >= 2
        - record: group:ipoib_agent_newly_down:info
          expr: |
            ipoib_agent_decision{reason="link_down"}
              unless last_over_time(ipoib_agent_decision{reason="link_down"}[10m] offset 2m)
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: links}
          expr: |
            group:ipoib_agent_fault:ip_works{reason="link_down"} and on (job, instance, device, port) (
              last_over_time(group:ipoib_agent_shared_cause:info{cause="links"}[10m])
              or group:ipoib_agent_newly_down:info
                and on (fabric) count by (fabric) (count by (fabric, instance) (group:ipoib_agent_newly_down:info)) >= 3
            )
        - record: host:ipoib_agent_newly_unmet:info
          expr: host:ipoib_agent_unmet:info unless last_over_time(host:ipoib_agent_unmet:info[10m] offset 2m)
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: expectation}
          expr: |
            host:ipoib_agent_unmet:info and on (job, instance, expect) (
              last_over_time(group:ipoib_agent_shared_cause:info{cause="expectation"}[10m])
              or host:ipoib_agent_newly_unmet:info
                and on (fabric, expect) count by (fabric, expect) (host:ipoib_agent_newly_unmet:info) >= 3
            )
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: group}
          expr: |
            ipoib_agent_warning{code=~"group_recreated|group_changed"}
              * on (job, instance, device, port) group_left (subnet_prefix, sm_lid) ipoib_agent_port_info
        - record: group:ipoib_agent_flapping:losses30m
          expr: increase(ipoib_agent_membership_losses_total[30m]) > 2.5
        - record: group:ipoib_agent_shared_cause:info
          labels: {cause: flapping}
          expr: |
            group:ipoib_agent_flapping:losses30m and on (fabric)
            count by (fabric) (count by (fabric, instance) (group:ipoib_agent_flapping:losses30m)) >= 3
        - record: group:ipoib_agent_own_fault:ip_works
          expr: |
            group:ipoib_agent_fault:ip_works
              unless on (job, instance, device, port, pkey, reason) group:ipoib_agent_shared_cause:info
        - record: host:ipoib_agent_own_fault:ip_works
          expr: |
            group:ipoib_agent_own_fault:ip_works
              and on (job, instance, reason) count by (job, instance, reason) (group:ipoib_agent_own_fault:ip_works) == 1
            or on (job, instance, reason) min without (device, port, pkey) (group:ipoib_agent_own_fault:ip_works)
        - alert: IPoIBNoSubnetManager
          expr: |
            count by (fabric, subnet_prefix, cause) (
              group:ipoib_agent_shared_cause:info{cause="subnet_manager", subnet_prefix!="0xfe80000000000000"}
              or on (fabric) group:ipoib_agent_shared_cause:info{cause="subnet_manager"}
            )
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "the subnet manager of {{ $labels.subnet_prefix }} does not answer"
            description: &hosts >-
              {{ if $labels.instance }}hosts (1): {{ $labels.instance }}{{ else }}
              {{- $match := "" }}
              {{- range $name, $text := $labels }}{{ $match = printf "%s%s=%q," $match $name $text }}{{ end }}
              {{- $hosts := printf "count by (instance) (group:ipoib_agent_shared_cause:info{%s})" $match | query | sortByLabel "instance" -}}
              hosts ({{ len $hosts }}):
              {{- range $n, $host := $hosts }}{{ if lt $n 10 }} {{ label "instance" $host }}{{ else if eq $n 10 }} ...{{ end }}{{ end }}
              {{- end }}
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_sm"
        - alert: IPoIBLinksDown
          expr: count by (fabric, cause) (group:ipoib_agent_shared_cause:info{cause="links"})
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "several hosts lost their links at the same time: look at their switch"
            description: *hosts
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_down"
        - alert: IPoIBPartitionFault
          expr: min by (fabric, subnet_prefix, sm_lid, pkey, reason, cause) (group:ipoib_agent_shared_cause:info{cause="partition"})
          for: 2m
          labels:
            severity: &criticalIfOut "{{ if eq $value 0.0 }}critical{{ else }}warning{{ end }}"
          annotations:
            summary: "several hosts have the same fault in partition {{ $labels.pkey }}: {{ $labels.reason }}"
            description: *hosts
            runbook_url: &runbookOfReason "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"
        - alert: IPoIBGroupRecreated
          expr: count by (fabric, subnet_prefix, sm_lid, pkey, cause, code) (group:ipoib_agent_shared_cause:info{code="group_recreated"})
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: "the subnet manager has lost its rule for the group of {{ $labels.pkey }}, and a host has created the group again"
            description: *hosts
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group_recreated"
        - alert: IPoIBGroupChanged
          expr: count by (fabric, subnet_prefix, sm_lid, pkey, cause, code) (group:ipoib_agent_shared_cause:info{code="group_changed"})
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: "the rate, MTU, Q_Key or SL of the group of {{ $labels.pkey }} has changed"
            description: *hosts
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group_changed"
        - alert: IPoIBNoFullMember
          expr: |
            count by (fabric, subnet_prefix, sm_lid, pkey) (group:ipoib_agent_partition:info) >= 2
            unless count by (fabric, subnet_prefix, sm_lid, pkey) (
              group:ipoib_agent_partition:info unless on (job, instance, device, port, pkey) ipoib_agent_warning{code="pkey_limited"}
            )
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "every host with an agent is only a limited member of {{ $labels.pkey }}, so they cannot reach each other"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#pkey_limited"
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
        - alert: IPoIBExpectationUnmet
          expr: |
            host:ipoib_agent_unmet:info unless on (job, instance, expect) group:ipoib_agent_shared_cause:info
            or count by (fabric, expect, cause) (group:ipoib_agent_shared_cause:info{cause="expectation"})
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: '[[expect]] is not met on {{ or $labels.instance "several hosts" }}: {{ $labels.expect }}'
            description: *hosts
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#unmet-expectation"
        - alert: IPoIBFlapping
          expr: |
            group:ipoib_agent_flapping:losses30m unless on (job, instance) group:ipoib_agent_shared_cause:info{cause="flapping"}
            or count by (fabric, cause) (group:ipoib_agent_shared_cause:info{cause="flapping"})
          for: 2m
          labels:
            severity: warning
          annotations:
            summary: 'memberships are lost again and again on {{ or $labels.instance "several hosts" }}'
            description: *hosts
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#flapping"
        - alert: IPoIBNotMember
          expr: host:ipoib_agent_own_fault:ip_works{decision!="refuse", reason!="no_carrier"}
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: >-
              {{ $labels.instance }} {{ if $labels.pkey }}{{ $labels.device }}/{{ $labels.port }} is out of the group of {{ $labels.pkey }}
              {{- else }}is out of several groups{{ end }}: {{ $labels.reason }}
            description: &groups >-
              groups:
              {{- $query := printf "group:ipoib_agent_own_fault:ip_works{instance=%q, reason=%q}" $labels.instance $labels.reason }}
              {{- range query $query | sortByLabel "pkey" | sortByLabel "device" }} {{ .Labels.device }}/{{ .Labels.port }}:{{ .Labels.pkey }}{{ end }}
            runbook_url: *runbookOfReason
        - alert: IPoIBRefused
          expr: host:ipoib_agent_own_fault:ip_works{decision="refuse"}
          for: 2m
          labels:
            severity: *criticalIfOut
          annotations:
            summary: "{{ $labels.instance }} does not fit its group: {{ $labels.reason }}"
            description: *groups
            runbook_url: *runbookOfReason
        - alert: IPoIBNoCarrier
          expr: host:ipoib_agent_own_fault:ip_works{reason="no_carrier"}
          for: 2m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.instance }} is in its group, but has no carrier"
            description: *groups
            runbook_url: *runbookOfReason
        - alert: IPoIBNoDevice
          expr: ipoib_agent_ports == 0
          for: 5m
          labels:
            severity: critical
          annotations:
            summary: "{{ $labels.instance }} has no RDMA port"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_device"
        - alert: IPoIBNoInterface
          expr: |
            (
              max without (device, port, guid, subnet_prefix, sm_lid) (
                ipoib_agent_port_info
                  and on (job, instance, device, port) ipoib_agent_warning{code="no_ipoib"}
                  and on (fabric, subnet_prefix, sm_lid) group:ipoib_agent_partition:info
              )
              or (time() - host:ipoib_agent_last_member:timestamp_seconds < 86400)
                and on (job, instance) ipoib_agent_decision{decision="skip"}
                unless on (job, instance) ipoib_agent_decision{decision!="skip"}
            )
            unless on (job, instance) host:ipoib_agent_unmet:info
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.instance }} has no IPoIB interface that is up"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_ipoib"
        - alert: IPoIBCannotTell
          expr: |
            max without (pkey, decision) (
              ipoib_agent_decision{reason=~"unreadable|no_umad|sa_timeout|sa_error"}
                unless on (job, instance, device, port, reason) group:ipoib_agent_shared_cause:info
                unless on (job, instance, device, port) port:ipoib_agent_stalled:seconds
            )
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.instance }} cannot watch {{ with $labels.device }}{{ . }}/{{ $labels.port }}{{ else }}an interface{{ end }}: {{ $labels.reason }}"
            runbook_url: *runbookOfReason
        - alert: IPoIBPortSlowerThanPeers
          expr: |
            max without (pkey) (ipoib_agent_warning{code="link_degraded"})
              unless on (job, instance, device, port) group:ipoib_agent_own_fault:ip_works == 0
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "the link of {{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} has lost lanes or speed"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_degraded"
        - alert: IPoIBSharedSubnet
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="shared_subnet"})
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.instance }} has an IPoIB interface that will not answer, because it shares an IP subnet with another"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#shared_subnet"
        - alert: IPoIBPCIeDegraded
          expr: max without (pkey, port) (ipoib_agent_warning{code="pcie_degraded"})
          for: 15m
          labels:
            severity: warning
          annotations:
            summary: "PCIe slows down {{ $labels.device }} of {{ $labels.instance }}"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#pcie_degraded"
        - alert: IPoIBReloadFailed
          expr: ipoib_agent_config_last_reload_successful == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "{{ $labels.instance }} runs on its old configuration"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#failed-reload"
        - alert: IPoIBAgentStalled
          expr: min by (job, instance, fabric) (port:ipoib_agent_stalled:seconds) or up{job="ipoib-agent"} == 0
          for: 5m
          labels:
            severity: warning
          annotations:
            summary: "the agent on {{ $labels.instance }} is stuck or does not answer"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#stalled-agent"
