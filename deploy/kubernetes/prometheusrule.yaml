# Made from ../prometheus/rules.yml by: go test ./deploy -run Operator -update
# kustomization.yaml adds the label "release", which kube-prometheus-stack needs.
# Every alert keeps the label "namespace", or the operator would not give it to our routes.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: ipoib-agent
spec:
  groups:
    - name: ipoib-agent
      rules:
        - record: partition:ipoib_agent_slowest_port:bytes_per_second
          expr: |
            ipoib_agent_slowest_port_rate_bytes_per_second
              and bottomk by (namespace, fabric, subnet_prefix, sm_lid, pkey) (1, ipoib_agent_slowest_port_rate_rank)
        - record: partition:ipoib_agent_safe_rate:bytes_per_second
          expr: max by (namespace, fabric, subnet_prefix, sm_lid, pkey) (partition:ipoib_agent_slowest_port:bytes_per_second)
        - record: group:ipoib_agent_fault:ip_works
          expr: |
            ipoib_agent_decision{reason!~"ok|bypassed"} * ignoring (decision, reason) group_left () ipoib_agent_group_member
              unless on (job, instance, device, port, pkey) ipoib_agent_group_excused
        - record: host:ipoib_agent_stalled:seconds
          expr: |
            time() - min without (device, port) (ipoib_agent_last_pass_timestamp_seconds)
              > 3 * ipoib_agent_config_interval_seconds + 180
        - record: host:ipoib_agent_up:named
          expr: |
            label_replace(
              label_replace(up{job="ipoib-agent"}, "host", "$1", "instance", "([^.:]+).*"),
              "host", "$1", "short_name", "(.+)"
            )
        - record: watcher:ipoib_agent_sees:info
          expr: |
            max without (state) (ipoib_agent_fabric_audit{state=~"complete|limited"}) == 1
              and time() - ipoib_agent_fabric_last_audit_timestamp_seconds < 3 * ipoib_agent_fabric_interval_seconds + 300
        - record: watcher:ipoib_agent_knows_names:info
          expr: |
            (ipoib_agent_fabric_unnamed_ports == 0) + 1
              and on (job, instance) (host:ipoib_agent_up:named and on (fabric, host) ipoib_agent_fabric_host_ports)
        - alert: IPoIBNotMember
          expr: min without (device, port, pkey) (group:ipoib_agent_fault:ip_works{decision!="refuse"}) == 0
          for: 2m
          keep_firing_for: 3m
          labels:
            severity: critical
            host: &host '{{ $labels.instance | reReplaceAll "[.:].*" "" | toLower }}'
          annotations:
            summary: "{{ $labels.instance }} is out of its group: {{ $labels.reason }}"
            description: &groups >-
              groups:
              {{- $query := printf "group:ipoib_agent_fault:ip_works{instance=%q, reason=%q}" $labels.instance $labels.reason }}
              {{- range query $query | sortByLabel "pkey" | sortByLabel "device" }} {{ .Labels.device }}/{{ .Labels.port }}:{{ .Labels.pkey }}{{ end }}
            runbook_url: &runbookOfReason "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"
        - alert: IPoIBRefused
          expr: min without (device, port, pkey) (group:ipoib_agent_fault:ip_works{decision="refuse"})
          for: 2m
          keep_firing_for: 3m
          labels:
            severity: &criticalIfOut "{{ if eq $value 0.0 }}critical{{ else }}warning{{ end }}"
            host: *host
          annotations:
            summary: "{{ $labels.instance }} does not fit its group: {{ $labels.reason }}"
            description: *groups
            runbook_url: *runbookOfReason
        - alert: IPoIBNoCarrier
          expr: |
            max without (device, port, pkey) (
              ipoib_agent_warning{code="no_carrier"}
                unless on (job, instance, device, port, pkey) (group:ipoib_agent_fault:ip_works == 0 or ipoib_agent_group_excused)
            )
          for: 2m
          keep_firing_for: 3m
          labels: {severity: critical, host: *host}
          annotations:
            summary: "{{ $labels.instance }} is in its group, but has no carrier"
            description: &ports >-
              ports:
              {{- $query := printf "group by (device, port) (ipoib_agent_warning{instance=%q, code=%q})" $labels.instance $labels.code }}
              {{- range query $query | sortByLabel "device" }}{{ if .Labels.device }} {{ .Labels.device }}/{{ .Labels.port }}{{ end }}{{ end }}
            runbook_url: &runbookOfCode "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.code }}"
        - alert: IPoIBAddressDead
          expr: max without (device, port, pkey) (ipoib_agent_warning{code=~"down_with_address|send_queue_stuck"})
          for: 2m
          keep_firing_for: 3m
          labels: {severity: critical, host: *host}
          annotations:
            summary: "an IPoIB address of {{ $labels.instance }} does not work: {{ $labels.code }}"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBNoDevice
          expr: ipoib_agent_ports == 0
          for: 5m
          keep_firing_for: 3m
          labels: {severity: critical, host: *host}
          annotations:
            summary: "{{ $labels.instance }} has no RDMA port"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_device"
        - alert: IPoIBExpectationUnmet
          expr: |
            ipoib_agent_expectation_met == 0 unless on (job, instance) (
              group:ipoib_agent_fault:ip_works == 0
              or ipoib_agent_warning{code=~"no_carrier|down_with_address|send_queue_stuck"}
              or ipoib_agent_ports == 0
            )
          for: 2m
          keep_firing_for: 3m
          labels: {severity: critical, host: *host}
          annotations:
            summary: "[[expect]] is not met on {{ $labels.instance }}: {{ $labels.expect }}"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#unmet-expectation"
        - alert: IPoIBNoSubnetManager
          expr: |
            group without (device, port, pkey, decision, reason) (ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"})
            and on (fabric) (
              count by (namespace, fabric) (group by (namespace, fabric, instance) (ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"}))
                >= clamp_min(count by (namespace, fabric) (ipoib_agent_ports > 0) / 10, 3)
              or count by (namespace, fabric) (ipoib_agent_ports > 0) unless on (fabric) (
                ipoib_agent_ports > 0 unless on (job, instance) ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"}
              )
            )
          for: 2m
          keep_firing_for: 5m
          labels: {severity: critical, host: *host}
          annotations:
            summary: "the subnet manager does not answer {{ $labels.instance }}, nor many other hosts"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_sm"
        - alert: IPoIBLinksDown
          expr: count by (namespace, fabric, reason) (group by (namespace, fabric, reason, instance) (group:ipoib_agent_fault:ip_works{reason="link_down"})) >= 3
          for: 2m
          keep_firing_for: 3m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value }} hosts have a link down; if they share a switch, look at that first"
            runbook_url: *runbookOfReason
        - alert: IPoIBPartitionFault
          expr: |
            count by (namespace, fabric, pkey, reason) (
              group by (namespace, fabric, pkey, reason, instance) (
                group:ipoib_agent_fault:ip_works{reason!~"no_guid|link_down|no_sm"} == 0
                  unless on (job, instance, device, port) ipoib_agent_warning{code="link_degraded"}
              )
            ) >= 2
          for: 2m
          keep_firing_for: 3m
          labels: {severity: critical}
          annotations:
            summary: "{{ $value }} hosts are out of the group of {{ $labels.pkey }} for the same reason: {{ $labels.reason }}"
            runbook_url: *runbookOfReason
        - alert: IPoIBMinimumDisagrees
          expr: |
            count by (namespace, fabric, subnet_prefix, sm_lid, pkey) (
              count_values by (namespace, fabric, subnet_prefix, sm_lid, pkey) ("minimum", ipoib_agent_slowest_port_min_group_rate_bytes_per_second)
            ) > 1
          for: 30m
          labels: {severity: warning}
          annotations:
            summary: "the hosts of partition {{ $labels.pkey }} have {{ $value }} different values of min_group_rate"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-disagree-on-the-minimum"
        - alert: IPoIBGroupRecreated
          expr: max without (device, port) (ipoib_agent_warning{code="group_recreated"})
          for: 2m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "the subnet manager has lost its rule for the group of {{ $labels.pkey }}, and {{ $labels.instance }} has created the group again"
            runbook_url: *runbookOfCode
        - alert: IPoIBGroupChanged
          expr: max without (device, port) (ipoib_agent_warning{code="group_changed"})
          for: 2m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} has seen the rate, MTU, Q_Key or SL of the group of {{ $labels.pkey }} change"
            runbook_url: *runbookOfCode
        - alert: IPoIBNoFullMember
          expr: |
            max without (device, port) (ipoib_agent_limited_unanswered)
              unless on (fabric, pkey) ipoib_agent_partition_full_member == 1
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} is only a limited member of {{ $labels.pkey }}, and no neighbour answers it"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#pkey_limited"
        - alert: IPoIBNoInterface
          expr: |
            max without (device, port, pkey, code) (ipoib_agent_warning{code="no_ipoib"})
              and on (fabric) partition:ipoib_agent_safe_rate:bytes_per_second
            or ipoib_agent_last_member_timestamp_seconds
              and on (job, instance) ipoib_agent_decision{decision="skip"}
              unless on (job, instance) (ipoib_agent_slowest_port_rate_rank or ipoib_agent_decision{decision="wait"})
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} has no IPoIB interface that is up"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_ipoib"
        - alert: IPoIBNoAddress
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="no_address"})
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "IPoIB has carrier but no address on {{ $labels.instance }}"
            runbook_url: *runbookOfCode
        - alert: IPoIBAddressInDoubt
          expr: max without (device, port, pkey) (ipoib_agent_warning{code=~"address_lost|parent_down"})
          for: 5m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "an IPoIB address of {{ $labels.instance }} may not work: {{ $labels.code }}"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBSharedSubnet
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="shared_subnet"})
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} has an IPoIB interface that will not answer, because it shares an IP subnet with another"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBNeighbourTableFull
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="neighbour_table_full"})
          for: 2m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "the neighbour table is full on {{ $labels.instance }}"
            runbook_url: *runbookOfCode
        - alert: IPoIBBondDegraded
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="bond_degraded"})
          for: 5m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "a bond works, but has lost a member, on {{ $labels.instance }}"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBFlapping
          expr: |
            group without (device, port, pkey, code) (
              increase(ipoib_agent_membership_losses_total[30m]) > 2.5 or ipoib_agent_warning{code="flapping"}
            )
          for: 2m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "memberships are lost again and again on {{ $labels.instance }}"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#flapping"
        - alert: IPoIBPortSlowerThanPeers
          expr: |
            max without (device, port, pkey) (
              ipoib_agent_warning{code="link_degraded"}
                unless on (job, instance, device, port) (group:ipoib_agent_fault:ip_works == 0 or ipoib_agent_group_excused)
            )
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "a link of {{ $labels.instance }} has lost lanes or speed"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBPCIeDegraded
          expr: max without (device, port, pkey) (ipoib_agent_warning{code="pcie_degraded"})
          for: 15m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "PCIe slows down an adapter of {{ $labels.instance }}"
            description: *ports
            runbook_url: *runbookOfCode
        - alert: IPoIBCannotTell
          expr: |
            max without (device, port, pkey, decision) (
              ipoib_agent_decision{reason=~"unreadable|no_umad|sa_timeout|sa_error"}
                unless on (job, instance) host:ipoib_agent_stalled:seconds
            )
          for: 5m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} cannot tell whether it is in its group: {{ $labels.reason }}"
            runbook_url: *runbookOfReason
        - alert: IPoIBAgentStalled
          expr: |
            host:ipoib_agent_stalled:seconds
            or on (job, instance) host:ipoib_agent_up:named == 0
              unless on (fabric, host) max by (namespace, fabric, host) (ipoib_agent_fabric_host_ports) == 0
              unless (
                host:ipoib_agent_up:named{host=~"[a-z][a-z0-9_-]*"} and on (fabric) watcher:ipoib_agent_knows_names:info
                  unless on (fabric, host) ipoib_agent_fabric_host_ports
              )
          for: 5m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "the agent on {{ $labels.instance }} is stuck or does not answer"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#stalled-agent"
        - alert: IPoIBReloadFailed
          expr: ipoib_agent_config_last_reload_successful == 0
          for: 5m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "{{ $labels.instance }} runs on its old configuration"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#failed-reload"
        - alert: IPoIBWatchBlind
          expr: ipoib_agent_fabric_interval_seconds unless on (fabric) watcher:ipoib_agent_sees:info
          for: 10m
          labels: {severity: warning, host: *host}
          annotations:
            summary: "neither {{ $labels.instance }} nor any other watcher can judge the whole fabric"
            description: >-
              {{ with printf "group by (code) (ipoib_agent_fabric_unjudged{instance=%q})" $labels.instance | query | sortByLabel "code" -}}
              it cannot rule out:{{ range . }} {{ .Labels.code }}{{ end }}{{ else }}its log says why{{ end }}
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#blind-watch"
        - alert: IPoIBSwitchGone
          expr: |
            max by (namespace, fabric, switch, host) (ipoib_agent_fabric_cut_off_host)
            or on (fabric, switch) max by (namespace, fabric, switch) (ipoib_agent_fabric_switch_gone)
          for: 1m
          keep_firing_for: 5m
          labels: {severity: "{{ if gt $value 0.0 }}critical{{ else }}warning{{ end }}"}
          annotations:
            summary: "the switch {{ $labels.switch }} is gone{{ with $labels.host }}, and {{ . }} has lost a port with it{{ end }}"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#switch-gone"
        - alert: IPoIBHostsMissing
          expr: |
            group by (namespace, fabric, host) (
              ipoib_agent_fabric_missing_host{reason=~"absent|switch_gone"} or ipoib_agent_fabric_unmet_host{code="absent"}
            )
          for: 5m
          labels: {severity: critical, reason: absent}
          annotations:
            summary: "{{ $labels.host }} is expected, but is not on the fabric"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-missing"
        - alert: IPoIBHostsMissing
          expr: |
            group by (namespace, fabric, host, reason) (ipoib_agent_fabric_missing_host{reason!~"absent|switch_gone|port_too_slow|mtu_too_small"})
            unless on (fabric, host) (
              count by (namespace, fabric, host) (ipoib_agent_fabric_missing_host)
                < on (fabric) group_left () count by (namespace, fabric) (watcher:ipoib_agent_sees:info)
            )
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.host }} is expected, but has no IPoIB: {{ $labels.reason }}"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-missing"
        - alert: IPoIBRailDown
          expr: |
            2 * group by (namespace, fabric, host) (ipoib_agent_fabric_unmet_host{code="port_missing"})
            or group by (namespace, fabric, host) (ipoib_agent_fabric_host_ports_lost)
          for: 3m
          labels: {severity: "{{ if eq $value 2.0 }}critical{{ else }}warning{{ end }}"}
          annotations:
            summary: "{{ $labels.host }} is on the fabric, but one or more of its ports are not"
            runbook_url: "file:///usr/share/doc/ipoib-agent/alerts.md#dead-rail"
        - alert: IPoIBLinkDegraded
          expr: group by (namespace, fabric, from, to, host) (ipoib_agent_fabric_degraded_link)
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "the link between {{ $labels.from }} and {{ $labels.to }} has lost lanes or speed"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_degraded"
        - alert: IPoIBPortsCannotJoin
          expr: group by (namespace, fabric, host, pkey, reason) (ipoib_agent_fabric_cannot_join_host)
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.host }} cannot join the group of {{ $labels.pkey }}: {{ $labels.reason }}"
            runbook_url: *runbookOfReason
        - alert: IPoIBGroupGone
          expr: group by (namespace, fabric, pkey) (ipoib_agent_fabric_group_gone) unless on (fabric, pkey) ipoib_agent_fabric_group_members > 0
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: "the group of {{ $labels.pkey }} had members, and is gone"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group-gone"
        - alert: IPoIBMulticastLIDsRunningOut
          expr: |
            max by (namespace, fabric) (
              last_over_time(ipoib_agent_fabric_multicast_lids[3m]) / last_over_time(ipoib_agent_fabric_multicast_lid_capacity[3m])
            ) > 0.8
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "{{ humanizePercentage $value }} of the multicast LIDs are in use"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#multicast-lids"
        - alert: IPoIBStandbyLost
          expr: |
            max by (namespace, fabric) (ipoib_agent_fabric_subnet_managers_lost) > 0
              and max by (namespace, fabric) (last_over_time(ipoib_agent_fabric_subnet_managers{state=~"standby|discovering"}[3m])) == 0
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: "no subnet manager stands by any longer"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#standby-lost"
        - alert: IPoIBSubnetManagerUnstable
          expr: max by (namespace, fabric) (increase(ipoib_agent_fabric_sm_restarts_total[1h])) > 2.5
          for: 1m
          labels: {severity: warning}
          annotations:
            summary: "the subnet manager has restarted or moved three times or more within an hour"
            runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#unstable-subnet-manager"
        - alert: IPoIBNotIsolated
          expr: max by (namespace, fabric, code, pkey) (ipoib_agent_fabric_unmet{code="not_isolated"})
          labels: {severity: critical, hosts: "{{ $value }}"}
          annotations:
            summary: "a tenant can talk to an outsider{{ with $labels.pkey }} in partition {{ . }}{{ end }}"
            description: &whoIsIt "ipoib-agent fabric, on a watcher, names the hosts"
            runbook_url: &runbookOfExpectFile "file:///usr/share/doc/ipoib-agent/alerts.md#not-as-the-expect-file-says"
        - alert: IPoIBUnexpectedAccess
          expr: max by (namespace, fabric, code, pkey) (ipoib_agent_fabric_unmet{code=~"unexpected_member|unexpected_full|unexpected_partition"})
          labels: {severity: warning, hosts: "{{ $value }}"}
          annotations:
            summary: &unmet >-
              {{ or $labels.host "the fabric" }} is not as the expect file says: {{ $labels.code }}
              {{- with $labels.pkey }} in partition {{ . }}{{ end }}
            description: *whoIsIt
            runbook_url: *runbookOfExpectFile
        - alert: IPoIBHostNotAsExpected
          expr: |
            group by (namespace, fabric, host, code, pkey) (
              ipoib_agent_fabric_unmet_host{
                code=~"port_slow|not_in_partition|not_full|slot0_differs|no_group|port_too_slow|mtu_too_small|not_joined"}
            )
          for: 2m
          labels: {severity: critical}
          annotations:
            summary: *unmet
            runbook_url: *runbookOfExpectFile
        - alert: IPoIBFabricNotAsExpected
          expr: |
            group by (namespace, fabric, host, code) (ipoib_agent_fabric_unmet_host{code="rails_crossed"})
            or group by (namespace, fabric, code, pkey) (
              ipoib_agent_fabric_unmet{
                code=~"isolation_unprotected|group_below_minimum|group_mtu_too_small|(switches|switch_links|subnet_managers)_missing"}
            )
          for: 10m
          labels: {severity: warning}
          annotations:
            summary: *unmet
            runbook_url: *runbookOfExpectFile
