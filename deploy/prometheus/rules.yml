# One cause gives one alert, at the level where it lies.
#
# A paragraph is one subject: the series that it needs, and then its alerts. A cause
# that hosts share adds them to group:ipoib_agent_shared_cause:info, which keeps them
# out of the alerts below it. So keep the rules in one group, and in this order.
#
# The series ipoib_agent_fabric_* come from watchers. Two of one fabric count as one,
# and the other rules work without any.
# To serve the runbooks from elsewhere, replace file:///usr/share/doc/ipoib-agent.
groups:
  - name: ipoib-agent
    rules:
      # ==== 1. Facts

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

      # Each group that its port is out of, has refused, or has no carrier in, unless a
      # bond or an unused port excuses that. The value is 1 if IP still works, because
      # the kernel has joined a refused group.
      - record: group:ipoib_agent_fault:ip_works
        expr: |
          (
            ipoib_agent_decision * ignoring (decision, reason) group_left () (ipoib_agent_group_member == 0)
            or on (job, instance, device, port, pkey)
            label_replace(ipoib_agent_warning{code="no_carrier"} * 0, "reason", "no_carrier", "", "")
            or on (job, instance, device, port, pkey)
            ipoib_agent_decision{decision="refuse"} * ignoring (decision, reason) group_left () ipoib_agent_group_member
          )
          unless on (job, instance, device, port, pkey) ipoib_agent_group_excused

      # When each host was last in a group. The rule reads its own last result.
      - record: host:ipoib_agent_last_member:timestamp_seconds
        expr: |
          max without (device, port, pkey) (timestamp(ipoib_agent_group_member == 1))
          or (host:ipoib_agent_last_member:timestamp_seconds and on (job, instance) up)

      # Each watcher, and for a day one that no longer answers scrapes.
      - record: watcher:ipoib_agent_known:info
        expr: |
          group without () (
            ipoib_agent_fabric_interval_seconds
            or last_over_time(ipoib_agent_fabric_interval_seconds[1d]) and on (job, instance) up == 0
          )

      # Each watcher whose last audit is recent, and saw all that it can.
      - record: watcher:ipoib_agent_sees:info
        expr: |
          max without (state) (ipoib_agent_fabric_audit{state=~"complete|limited"}) == 1
            and time() - ipoib_agent_fabric_last_audit_timestamp_seconds < 3 * ipoib_agent_fabric_interval_seconds + 300

      # ==== 2. Causes that hosts share

      # Each port cut off in the last two minutes. Looking further back keeps a failed scrape
      # from making old faults look new.
      - record: group:ipoib_agent_newly_cut_off:info
        expr: |
          ipoib_agent_decision{reason=~"link_down|no_sm|sa_timeout"}
            unless last_over_time(ipoib_agent_decision{reason=~"link_down|no_sm|sa_timeout"}[10m] offset 2m)
      # It belongs to a switch that went at the same time, for as long as both last.
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: switch}
        expr: |
          ipoib_agent_decision{reason=~"link_down|no_sm|sa_timeout"} and on (job, instance, device, port) (
            last_over_time(group:ipoib_agent_shared_cause:info{cause="switch"}[10m])
            or group:ipoib_agent_newly_cut_off:info and on (fabric) (
              ipoib_agent_fabric_switch_gone > 0 unless on (fabric, switch) last_over_time(ipoib_agent_fabric_switch_gone[10m] offset 2m)
            )
          ) and on (fabric) ipoib_agent_fabric_switch_gone > 0
      - alert: IPoIBSwitchGone
        expr: max by (fabric, switch) (ipoib_agent_fabric_switch_gone)
        for: 2m
        labels: {severity: "{{ if gt $value 0.0 }}critical{{ else }}warning{{ end }}"}
        annotations:
          summary: "the switch {{ $labels.switch }} is gone; host ports that went with it: {{ $value }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#switch-gone"

      # A large cluster always has some links down, so these count only if three
      # hosts lose theirs within two minutes. Each then counts until it is mended.
      - record: group:ipoib_agent_newly_down:info
        expr: group:ipoib_agent_newly_cut_off:info{reason="link_down"} and group:ipoib_agent_fault:ip_works
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: links}
        expr: |
          group:ipoib_agent_fault:ip_works{reason="link_down"} and on (job, instance, device, port) (
            last_over_time(group:ipoib_agent_shared_cause:info{cause=~"links|switch"}[10m])
            or group:ipoib_agent_newly_down:info
              and on (fabric) count by (fabric) (count by (fabric, instance) (group:ipoib_agent_newly_down:info)) >= 3
          ) unless on (job, instance, device, port) group:ipoib_agent_shared_cause:info{cause="switch"}
      - alert: IPoIBLinksDown
        expr: count by (fabric, cause) (group:ipoib_agent_shared_cause:info{cause="links"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "several hosts lost their links at the same time: look at their switch"
          # Names the alert's own host, or the first ten whose shared cause has the alert's labels.
          description: &hosts >-
            {{ if $labels.instance }}hosts (1): {{ $labels.instance }}{{ else }}
            {{- $match := "" }}
            {{- range $name, $text := $labels }}{{ if ne $name "__name__" }}{{ $match = printf "%s%s=%q," $match $name $text }}{{ end }}{{ end }}
            {{- $hosts := printf "count by (instance) (group:ipoib_agent_shared_cause:info{%s})" $match | query | sortByLabel "instance" -}}
            hosts ({{ len $hosts }}):
            {{- range $n, $host := $hosts }}{{ if lt $n 10 }} {{ label "instance" $host }}{{ else if eq $n 10 }} ...{{ end }}{{ end }}
            {{- end }}
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_down"

      # A tenth of the hosts, and at least three, get no answer; or no host gets one.
      - record: group:ipoib_agent_unanswered:info
        expr: |
          ipoib_agent_decision{reason=~"no_sm|sa_timeout|sa_error"}
            * on (job, instance, device, port) group_left (subnet_prefix) ipoib_agent_port_info
            unless on (job, instance, device, port) group:ipoib_agent_shared_cause:info{cause="switch"}
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: subnet_manager}
        expr: |
          group:ipoib_agent_unanswered:info and on (fabric) (
            count by (fabric) (count by (fabric, instance) (group:ipoib_agent_unanswered:info))
              >= clamp_min(count by (fabric) (ipoib_agent_ports > 0) / 10, 3)
            or count by (fabric) (group:ipoib_agent_unanswered:info)
              unless on (fabric) ipoib_agent_decision{decision=~"join|create|refuse"}
          )
      # A host that has booted since has SM LID 0 and the default prefix. So the LID is
      # left out, and the default prefix gives way to another.
      - alert: IPoIBNoSubnetManager
        expr: |
          count by (fabric, subnet_prefix, cause) (
            group:ipoib_agent_shared_cause:info{cause="subnet_manager", subnet_prefix!="0xfe80000000000000"}
            or on (fabric) group:ipoib_agent_shared_cause:info{cause="subnet_manager"}
          )
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "the subnet manager of {{ $labels.subnet_prefix }} does not answer"
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_sm"

      # 2.5, because increase() extrapolates a count of two to a little over 2.
      - alert: IPoIBSubnetManagerUnstable
        expr: max by (fabric) (increase(ipoib_agent_fabric_sm_restarts_total[1h])) > 2.5
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "the subnet manager has restarted or moved three times or more within an hour"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#unstable-subnet-manager"

      # Two hosts have the same fault in one partition. A damaged link is not the partition's fault.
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
      - alert: IPoIBPartitionFault
        expr: min by (fabric, subnet_prefix, sm_lid, pkey, reason, cause) (group:ipoib_agent_shared_cause:info{cause="partition"})
        for: 2m
        labels:
          severity: &criticalIfOut "{{ if eq $value 0.0 }}critical{{ else }}warning{{ end }}"
        annotations:
          summary: "several hosts have the same fault in partition {{ $labels.pkey }}: {{ $labels.reason }}"
          description: *hosts
          runbook_url: &runbookOfReason "file:///usr/share/doc/ipoib-agent/troubleshooting.md#{{ $labels.reason }}"

      # A group belongs to its partition, however few hosts report on it.
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: group}
        expr: |
          ipoib_agent_warning{code=~"group_recreated|group_changed"}
            * on (job, instance, device, port) group_left (subnet_prefix, sm_lid) ipoib_agent_port_info
      - alert: IPoIBGroupRecreated
        expr: count by (fabric, subnet_prefix, sm_lid, pkey, cause, code) (group:ipoib_agent_shared_cause:info{code="group_recreated"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "the subnet manager has lost its rule for the group of {{ $labels.pkey }}, and a host has created the group again"
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group_recreated"
      - alert: IPoIBGroupChanged
        expr: count by (fabric, subnet_prefix, sm_lid, pkey, cause, code) (group:ipoib_agent_shared_cause:info{code="group_changed"})
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "the rate, MTU, Q_Key or SL of the group of {{ $labels.pkey }} has changed"
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group_changed"

      # Limited members beside a full one are a normal design. Alone, they cannot talk.
      - alert: IPoIBNoFullMember
        expr: |
          count by (fabric, subnet_prefix, sm_lid, pkey) (group:ipoib_agent_partition:info) >= 2
          unless count by (fabric, subnet_prefix, sm_lid, pkey) (
            group:ipoib_agent_partition:info unless on (job, instance, device, port, pkey) ipoib_agent_partition_full_member == 0
          )
        for: 15m
        labels: {severity: warning}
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
        labels: {severity: warning}
        annotations:
          summary: "the hosts of partition {{ $labels.pkey }} have {{ $value }} different values of min_group_rate"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-disagree-on-the-minimum"

      # ==== 3. Faults of one host that may also strike many

      # An unmet [[expect]] that no fault of its host explains. It is shared as lost links are.
      - record: host:ipoib_agent_unmet:info
        expr: |
          (ipoib_agent_expectation_met == 0) + 1
            unless on (job, instance) (group:ipoib_agent_fault:ip_works == 0 or ipoib_agent_ports == 0)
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
      - alert: IPoIBExpectationUnmet
        expr: |
          host:ipoib_agent_unmet:info unless on (job, instance, expect) group:ipoib_agent_shared_cause:info
          or count by (fabric, expect, cause) (group:ipoib_agent_shared_cause:info{cause="expectation"})
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: '[[expect]] is not met on {{ or $labels.instance "several hosts" }}: {{ $labels.expect }}'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#unmet-expectation"

      # A group is lost three times. Only the kernel counts the losses between two passes.
      - record: group:ipoib_agent_flapping:losses30m
        expr: |
          increase(ipoib_agent_membership_losses_total[30m]) > 2.5
          or increase(ipoib_agent_membership_losses_total[30m]) and ignoring (code) ipoib_agent_warning{code="flapping"}
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: flapping}
        expr: |
          group:ipoib_agent_flapping:losses30m and on (fabric)
          count by (fabric) (count by (fabric, instance) (group:ipoib_agent_flapping:losses30m)) >= 3
      # One alert for each port, with the group if there is only one; or one for three hosts and more.
      - alert: IPoIBFlapping
        expr: |
          (
            (
              group:ipoib_agent_flapping:losses30m and ignoring (pkey) count without (pkey) (group:ipoib_agent_flapping:losses30m) == 1
              or ignoring (pkey) max without (pkey) (group:ipoib_agent_flapping:losses30m)
            ) unless on (job, instance) group:ipoib_agent_shared_cause:info{cause="flapping"}
            or count by (fabric, cause) (group:ipoib_agent_shared_cause:info{cause="flapping"})
          )
          unless on (fabric) ALERTS{alertname="IPoIBSubnetManagerUnstable"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'memberships are lost again and again on {{ or $labels.instance "several hosts" }}'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#flapping"

      # Each of these warnings is one alert if three hosts have it, as when DHCP fails.
      - record: host:ipoib_agent_warning:info
        expr: |
          max without (device, port, pkey) (
            ipoib_agent_warning{code="neighbour_table_full"}
            or ipoib_agent_warning{code="no_address"} unless on (job, instance) host:ipoib_agent_unmet:info
            or ipoib_agent_warning{code="bond_degraded"} unless on (job, instance, device, port) group:ipoib_agent_shared_cause:info{cause="switch"}
          )
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: warning}
        expr: host:ipoib_agent_warning:info and on (fabric, code) count by (fabric, code) (host:ipoib_agent_warning:info) >= 3
      - record: cause:ipoib_agent_warning:hosts
        expr: |
          host:ipoib_agent_warning:info unless on (job, instance, code) group:ipoib_agent_shared_cause:info
          or count by (fabric, code, cause) (group:ipoib_agent_shared_cause:info{cause="warning"})
      - alert: IPoIBBondDegraded
        expr: cause:ipoib_agent_warning:hosts{code="bond_degraded"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'a bond works, but has lost a member, on {{ or $labels.instance "several hosts" }}'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#bond_degraded"
      - alert: IPoIBNoAddress
        expr: cause:ipoib_agent_warning:hosts{code="no_address"}
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: 'IPoIB has carrier but no address on {{ or $labels.instance "several hosts" }}'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_address"
      - alert: IPoIBNeighbourTableFull
        expr: cause:ipoib_agent_warning:hosts{code="neighbour_table_full"}
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'the neighbour table is full on {{ or $labels.instance "several hosts" }}'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#neighbour_table_full"

      # Each port whose loop is stuck, and for how long.
      - record: port:ipoib_agent_stalled:seconds
        expr: |
          timestamp(ipoib_agent_last_pass_timestamp_seconds) - ipoib_agent_last_pass_timestamp_seconds
            > on (job, instance) group_left () 3 * ipoib_agent_config_interval_seconds + 60
      # Each host that answers no scrape. A watcher knows that hosts get powered off: then
      # they count only while more of them fell silent in the last day than ports have gone.
      - record: host:ipoib_agent_newly_silent:info
        expr: up{job="ipoib-agent"} == 0 and time() - host:ipoib_agent_last_member:timestamp_seconds < 23 * 3600
      - record: host:ipoib_agent_silent:info
        expr: |
          up{job="ipoib-agent"} == 0 unless on (fabric) watcher:ipoib_agent_known:info
          or host:ipoib_agent_newly_silent:info and on (fabric) (
            count by (fabric) (host:ipoib_agent_newly_silent:info) > max by (fabric) (
              sum without (switch) (ipoib_agent_fabric_ports_gone) and watcher:ipoib_agent_sees:info
              or watcher:ipoib_agent_sees:info * 0
            )
          )
      - record: group:ipoib_agent_shared_cause:info
        labels: {cause: silence}
        expr: host:ipoib_agent_silent:info + 1 and on (fabric) count by (fabric) (host:ipoib_agent_silent:info) >= 2
      - alert: IPoIBAgentStalled
        expr: |
          min by (job, instance, fabric) (port:ipoib_agent_stalled:seconds)
          or host:ipoib_agent_silent:info unless on (job, instance) group:ipoib_agent_shared_cause:info{cause="silence"}
          or count by (fabric, cause) (group:ipoib_agent_shared_cause:info{cause="silence"})
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'the agent on {{ or $labels.instance "several hosts" }} is stuck or does not answer'
          description: *hosts
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#stalled-agent"

      # ==== 4. What only a watcher sees. A failed audit has no series: [3m] bridges that.

      # Unless agents tell of it, or another watcher still sees the group.
      - alert: IPoIBGroupGone
        expr: |
          max by (fabric, pkey) (ipoib_agent_fabric_group_gone) unless on (fabric, pkey) (
            group:ipoib_agent_fault:ip_works{reason!~"link_down|no_sm|no_carrier"} == 0 or ipoib_agent_fabric_group_members > 0
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "the group of {{ $labels.pkey }} had members, and is gone"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#group-gone"

      # A missing host counts unless a switch or a group is the cause, or its own agent has
      # an alert. A watcher names only 20 hosts, so the numbers are compared too. The watcher
      # that misses fewer is right: the other may be outside a host's partition.
      - record: host:ipoib_agent_missing:info
        expr: |
          max by (fabric, host, reason) (last_over_time(ipoib_agent_fabric_missing_host{reason!~"switch_gone|port_too_slow|mtu_too_small"}[3m]))
            unless on (fabric, host) (ipoib_agent_fabric_missing_host{reason=~"no_group|not_joined"} and on (fabric) ALERTS{alertname="IPoIBGroupGone"})
      - record: host:ipoib_agent_says_it_is_out:info
        expr: |
          group by (fabric, host) (label_replace(
            group:ipoib_agent_fault:ip_works == 0 or host:ipoib_agent_unmet:info or ipoib_agent_ports == 0,
            "host", "$1", "instance", "([^.:]+).*"))
      - alert: IPoIBHostsMissing
        expr: |
          min by (fabric) (last_over_time(ipoib_agent_fabric_hosts_missing[3m])) > 0 and on (fabric) (
            host:ipoib_agent_missing:info unless on (fabric, host) last_over_time(host:ipoib_agent_says_it_is_out:info[5m])
            or sum without (reason) (ipoib_agent_fabric_hosts_missing_by_reason{reason!~"switch_gone|port_too_slow|mtu_too_small"})
              > on (fabric) group_left () sum by (fabric) (
                last_over_time(host:ipoib_agent_says_it_is_out:info[5m]) or watcher:ipoib_agent_known:info * 0)
              unless on (fabric) ALERTS{alertname="IPoIBGroupGone"}
          )
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "expected hosts that have no IPoIB: {{ $value }}"
          description: >-
            {{ with printf "host:ipoib_agent_missing:info{fabric=%q}" $labels.fabric | query | sortByLabel "host" }}hosts:
            {{- range . }} {{ .Labels.host }} ({{ .Labels.reason }}){{ end }}
            {{- else }}ipoib-agent fabric --expect-hosts names them{{ end }}
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#hosts-missing"

      # The watcher sees more such ports than have an agent to say so.
      - record: partition:ipoib_agent_cannot_join:ports
        expr: max by (fabric, pkey, reason) (last_over_time(ipoib_agent_fabric_ports_out{reason=~"port_too_slow|mtu_too_small"}[3m])) > 0
      - alert: IPoIBPortsCannotJoin
        expr: |
          partition:ipoib_agent_cannot_join:ports
            unless on (fabric, pkey, reason) ALERTS{alertname="IPoIBPartitionFault"}
            unless on (fabric, pkey) sum by (fabric, pkey) (partition:ipoib_agent_cannot_join:ports)
              <= count by (fabric, pkey) (group:ipoib_agent_fault:ip_works{reason=~"port_too_slow|port_below_minimum|mtu_too_small"} == 0)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "ports that cannot join the group of {{ $labels.pkey }} ({{ $labels.reason }}): {{ $value }}"
          description: "ipoib-agent fabric --pkey {{ $labels.pkey }} names them"
          runbook_url: *runbookOfReason

      - alert: IPoIBMulticastLIDsRunningOut
        expr: |
          max by (fabric) (last_over_time(ipoib_agent_fabric_multicast_lids[3m]) / last_over_time(ipoib_agent_fabric_multicast_lid_capacity[3m])) > 0.8
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ humanizePercentage $value }} of the multicast LIDs are in use"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#multicast-lids"

      # A new standby is "discovering" until the master's next sweep.
      - alert: IPoIBStandbyLost
        expr: |
          max by (fabric) (ipoib_agent_fabric_subnet_managers_lost) > 0
            and max by (fabric) (last_over_time(ipoib_agent_fabric_subnet_managers{state=~"standby|discovering"}[3m])) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "no subnet manager stands by any longer"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#standby-lost"

      # A watcher whose own host is cut off has an alert for that.
      - alert: IPoIBWatchBlind
        expr: |
          count by (fabric) (
            watcher:ipoib_agent_known:info unless on (job, instance)
              (ipoib_agent_decision{decision="wait"} unless on (job, instance) ipoib_agent_decision{decision=~"join|create|refuse"})
          )
          unless on (fabric) (watcher:ipoib_agent_sees:info or ALERTS{alertname="IPoIBNoSubnetManager"})
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "no watcher sees the whole fabric"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#blind-watch"

      # ==== 5. The faults that remain are their hosts' own

      - record: group:ipoib_agent_own_fault:ip_works
        expr: |
          group:ipoib_agent_fault:ip_works
            unless on (job, instance, device, port, pkey, reason) group:ipoib_agent_shared_cause:info
      # One series for each host and reason. It names the group if there is only one.
      - record: host:ipoib_agent_own_fault:ip_works
        expr: |
          group:ipoib_agent_own_fault:ip_works
            and on (job, instance, reason) count by (job, instance, reason) (group:ipoib_agent_own_fault:ip_works) == 1
          or on (job, instance, reason) min without (device, port, pkey) (group:ipoib_agent_own_fault:ip_works)
      - alert: IPoIBNotMember
        expr: host:ipoib_agent_own_fault:ip_works{decision!="refuse", reason!="no_carrier"}
        for: 2m
        labels: {severity: critical}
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
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} is in its group, but has no carrier"
          description: *groups
          runbook_url: *runbookOfReason

      - alert: IPoIBNoDevice
        expr: ipoib_agent_ports == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has no RDMA port"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#no_device"

      # A host that uses only RDMA means this. So it counts only if other hosts of
      # its fabric use IPoIB, or if the host itself did within the last day.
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
          unless on (job, instance) (label_replace(ipoib_agent_ports, "host", "$1", "instance", "([^.:]+).*") and on (fabric, host) host:ipoib_agent_missing:info)
        for: 15m
        labels: {severity: warning}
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
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot watch {{ with $labels.device }}{{ . }}/{{ $labels.port }}{{ else }}an interface{{ end }}: {{ $labels.reason }}"
          runbook_url: *runbookOfReason

      # The port is compared with what its own link can do, since a fabric may mix generations.
      - alert: IPoIBPortSlowerThanPeers
        expr: |
          max without (pkey) (ipoib_agent_warning{code="link_degraded"})
            unless on (job, instance, device, port) (group:ipoib_agent_own_fault:ip_works == 0 or ipoib_agent_group_excused)
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "the link of {{ $labels.instance }} {{ $labels.device }}/{{ $labels.port }} has lost lanes or speed"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#link_degraded"

      - alert: IPoIBSharedSubnet
        expr: max without (device, port, pkey) (ipoib_agent_warning{code="shared_subnet"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has an IPoIB interface that will not answer, because it shares an IP subnet with another"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#shared_subnet"

      - alert: IPoIBPCIeDegraded
        expr: max without (pkey, port) (ipoib_agent_warning{code="pcie_degraded"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "PCIe slows down {{ $labels.device }} of {{ $labels.instance }}"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#pcie_degraded"

      - alert: IPoIBReloadFailed
        expr: ipoib_agent_config_last_reload_successful == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs on its old configuration"
          runbook_url: "file:///usr/share/doc/ipoib-agent/troubleshooting.md#failed-reload"
