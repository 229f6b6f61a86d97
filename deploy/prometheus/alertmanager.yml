# Makes one notification of one cause, for the alerts of rules.yml. docs/alerts.md explains it.
# Use it as it is with your own receiver, or merge its route and inhibit_rules into your file.
receivers:
  - name: ipoib
    webhook_configs:
      - url: http://localhost:5001/ # Replace this with your mail, chat or pager.

route:
  receiver: ipoib
  routes:
    # Hosts that have the same fault share a notification. Each host that joins them causes a new one.
    - matchers: ['alertname=~"IPoIB.*"']
      receiver: ipoib
      group_by: [fabric, alertname, reason, code, switch, expect]
      # Agents and watchers notice one cause up to two minutes apart. Do not shorten this.
      group_wait: 2m
      group_interval: 5m
      repeat_interval: 12h
      routes:
        # IPoIBLinksDown goes with the hosts that it counts.
        - matchers: ['reason="link_down"']
          group_by: [fabric]

        # A port that has too much access is also why a tenant is not isolated.
        - matchers: ['alertname=~"IPoIB(NotIsolated|UnexpectedAccess)"']
          group_by: [fabric]

        # One edit of partitions.conf can give all of these, in several partitions.
        - matchers:
            - alertname=~"IPoIB(NotMember|Refused|PartitionFault|PortsCannotJoin|HostsMissing|HostNotAsExpected|Group.*)"
            - reason!~"absent|no_guid|no_sm"
            - code!="port_slow"
          group_by: [fabric]

inhibit_rules:
  # ==== An alert that explains another of the same host. These never hide a second host.

  - source_matchers: ['alertname="IPoIBSwitchGone"', 'host!=""']
    target_matchers:
      - alertname=~"IPoIB(NotMember|NoSubnetManager|CannotTell|ExpectationUnmet|BondDegraded|HostsMissing|RailDown|WatchBlind)"
      - reason=~"link_down|no_sm|sa_timeout|absent|"
    equal: [fabric, host]

  - source_matchers: ['alertname="IPoIBNoSubnetManager"']
    target_matchers:
      - alertname=~"IPoIB(NotMember|CannotTell|ExpectationUnmet)"
      - reason=~"no_sm|sa_timeout|sa_error|"
    equal: [fabric, host]

  # An agent knows more about its host than a watcher does.
  - source_matchers:
      - alertname=~"IPoIB(NotMember|Refused|NoCarrier|AddressDead|NoDevice|ExpectationUnmet)"
      - severity="critical"
    target_matchers:
      - alertname=~"IPoIB(HostsMissing|RailDown|PortsCannotJoin|HostNotAsExpected|LinkDegraded|WatchBlind)"
    equal: [fabric, host]

  # A host that has no IP needs no warning about its interfaces and addresses.
  - source_matchers:
      - alertname=~"IPoIB(AddressDead|ExpectationUnmet|HostsMissing|HostNotAsExpected)"
      - code!~"port_slow|not_full|slot0_differs"
    target_matchers: ['alertname=~"IPoIB(NoInterface|NoAddress|AddressInDoubt)"']
    equal: [fabric, host]

  - source_matchers: ['code="address_lost"']
    target_matchers: ['alertname=~"IPoIB(NoInterface|NoAddress)"']
    equal: [fabric, host]

  - source_matchers: ['alertname="IPoIBRailDown"']
    target_matchers: ['alertname="IPoIBBondDegraded"']
    equal: [fabric, host]

  # A slow link can be seen in several ways. The one that alerts first is enough.
  - source_matchers: ['code=~"port_slow|bond_degraded"']
    target_matchers: ['alertname=~"IPoIB(LinkDegraded|PortSlowerThanPeers)"']
    equal: [fabric, host]

  - source_matchers: ['alertname="IPoIBPortsCannotJoin"']
    target_matchers: ['alertname="IPoIBLinkDegraded"']
    equal: [fabric, host]

  - source_matchers: ['alertname="IPoIBLinkDegraded"']
    target_matchers: ['alertname="IPoIBPortSlowerThanPeers"']
    equal: [fabric, host]

  # ==== An alert that explains others of the same fabric. These hide no host that has lost IP.

  - source_matchers: ['alertname="IPoIBSwitchGone"']
    target_matchers: ['alertname="IPoIBLinksDown"']
    equal: [fabric]

  - source_matchers: ['alertname="IPoIBSwitchGone"']
    target_matchers: ['code=~"switches_missing|switch_links_missing"']
    equal: [fabric]

  - source_matchers: ['alertname="IPoIBStandbyLost"']
    target_matchers: ['code="subnet_managers_missing"']
    equal: [fabric]

  - source_matchers: ['alertname="IPoIBSubnetManagerUnstable"']
    target_matchers: ['alertname="IPoIBFlapping"']
    equal: [fabric]

  - source_matchers: ['alertname="IPoIBNoSubnetManager"']
    target_matchers: ['alertname="IPoIBWatchBlind"']
    equal: [fabric]

  - source_matchers: ['reason="group_below_minimum"']
    target_matchers: ['alertname=~"IPoIB(MinimumDisagrees|FabricNotAsExpected)"', 'code=~"group_below_minimum|"']
    equal: [fabric]
