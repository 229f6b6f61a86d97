# Made from ../prometheus/alertmanager.yml by: go test ./deploy -run Operator -update
# Write your own receiver here. These alerts no longer reach the default one.
apiVersion: monitoring.coreos.com/v1alpha1
kind: AlertmanagerConfig
metadata:
  name: ipoib-agent
spec:
  receivers:
    - name: ipoib
      webhookConfigs:
        - url: http://localhost:5001/ # Replace this with your mail, chat or pager.
  route:
    matchers: [{name: alertname, matchType: "=~", value: "IPoIB.*"}]
    receiver: ipoib
    routes:
      - matchers: [{name: alertname, matchType: "=~", value: "IPoIB.*"}]
        receiver: ipoib
        groupBy: [fabric, alertname, reason, code, switch, expect]
        groupWait: 2m
        groupInterval: 5m
        repeatInterval: 12h
        routes:
          - matchers: [{name: reason, matchType: "=", value: "link_down"}]
            groupBy: [fabric]
          - matchers: [{name: alertname, matchType: "=~", value: "IPoIB(NotIsolated|UnexpectedAccess)"}]
            groupBy: [fabric]
          - matchers:
              - {name: alertname, matchType: "=~", value: "IPoIB(NotMember|Refused|PartitionFault|PortsCannotJoin|HostsMissing|HostNotAsExpected|Group.*)"}
              - {name: reason, matchType: "!~", value: "absent|no_guid|no_sm"}
              - {name: code, matchType: "!=", value: "port_slow"}
            groupBy: [fabric]
  inhibitRules:
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBSwitchGone"}, {name: host, matchType: "!=", value: ""}]
      targetMatch:
        - {name: alertname, matchType: "=~", value: "IPoIB(NotMember|NoSubnetManager|CannotTell|ExpectationUnmet|BondDegraded|HostsMissing|RailDown|WatchBlind)"}
        - {name: reason, matchType: "=~", value: "link_down|no_sm|sa_timeout|absent|"}
      equal: [fabric, host]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBNoSubnetManager"}]
      targetMatch:
        - {name: alertname, matchType: "=~", value: "IPoIB(NotMember|CannotTell|ExpectationUnmet)"}
        - {name: reason, matchType: "=~", value: "no_sm|sa_timeout|sa_error|"}
      equal: [fabric, host]
    - sourceMatch:
        - {name: alertname, matchType: "=~", value: "IPoIB(NotMember|Refused|NoCarrier|AddressDead|NoDevice|ExpectationUnmet)"}
        - {name: severity, matchType: "=", value: "critical"}
      targetMatch:
        - {name: alertname, matchType: "=~", value: "IPoIB(HostsMissing|RailDown|PortsCannotJoin|HostNotAsExpected|LinkDegraded|WatchBlind)"}
      equal: [fabric, host]
    - sourceMatch:
        - {name: alertname, matchType: "=~", value: "IPoIB(AddressDead|ExpectationUnmet|HostsMissing|HostNotAsExpected)"}
        - {name: code, matchType: "!~", value: "port_slow|not_full|slot0_differs"}
      targetMatch: [{name: alertname, matchType: "=~", value: "IPoIB(NoInterface|NoAddress|AddressInDoubt)"}]
      equal: [fabric, host]
    - sourceMatch: [{name: code, matchType: "=", value: "address_lost"}]
      targetMatch: [{name: alertname, matchType: "=~", value: "IPoIB(NoInterface|NoAddress)"}]
      equal: [fabric, host]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBRailDown"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBBondDegraded"}]
      equal: [fabric, host]
    - sourceMatch: [{name: code, matchType: "=~", value: "port_slow|bond_degraded"}]
      targetMatch: [{name: alertname, matchType: "=~", value: "IPoIB(LinkDegraded|PortSlowerThanPeers)"}]
      equal: [fabric, host]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBPortsCannotJoin"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBLinkDegraded"}]
      equal: [fabric, host]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBLinkDegraded"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBPortSlowerThanPeers"}]
      equal: [fabric, host]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBSwitchGone"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBLinksDown"}]
      equal: [fabric]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBSwitchGone"}]
      targetMatch: [{name: code, matchType: "=~", value: "switches_missing|switch_links_missing"}]
      equal: [fabric]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBStandbyLost"}]
      targetMatch: [{name: code, matchType: "=", value: "subnet_managers_missing"}]
      equal: [fabric]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBSubnetManagerUnstable"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBFlapping"}]
      equal: [fabric]
    - sourceMatch: [{name: alertname, matchType: "=", value: "IPoIBNoSubnetManager"}]
      targetMatch: [{name: alertname, matchType: "=", value: "IPoIBWatchBlind"}]
      equal: [fabric]
    - sourceMatch: [{name: reason, matchType: "=", value: "group_below_minimum"}]
      targetMatch: [{name: alertname, matchType: "=~", value: "IPoIB(MinimumDisagrees|FabricNotAsExpected)"}, {name: code, matchType: "=~", value: "group_below_minimum|"}]
      equal: [fabric]
