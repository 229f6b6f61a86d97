name: ipoib-agent
arch: ${ARCH}
version: ${VERSION}
version_schema: none
release: "1"
section: net
maintainer: The ipoib-agent authors
license: Apache-2.0
description: |-
  Keeps a host in its IPoIB broadcast groups
  Joins or creates each group under a rate policy, and says in words and in
  Prometheus metrics what it decided and why.
rpm:
  buildhost: localhost
scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh

# Modes are given, so that the builder's umask does not reach the package.
contents:
  - {src: "${STAGE}/ipoib-agent", dst: /usr/bin/ipoib-agent, expand: true, file_info: &program {mode: 0755}}
  - {dst: /etc/ipoib-agent, type: dir, file_info: {mode: 0755}}
  - {src: deploy/config.toml, dst: /etc/ipoib-agent/config.toml, type: config|noreplace, file_info: &data {mode: 0644}}
  - {src: deploy/ipoib-agent.service, dst: /usr/lib/systemd/system/ipoib-agent.service, file_info: *data}
  - {src: deploy/ipoib-agent-modprobe.service, dst: /usr/lib/systemd/system/ipoib-agent-modprobe.service, file_info: *data}
  - {src: deploy/package/modules-load.conf, dst: /usr/lib/modules-load.d/ipoib-agent.conf, file_info: *data}

  - {src: "${STAGE}/man.gz", dst: /usr/share/man/man8/ipoib-agent.8.gz, expand: true, file_info: *data}
  - {src: "${STAGE}/bash", dst: /usr/share/bash-completion/completions/ipoib-agent, expand: true, file_info: *data}
  - {src: "${STAGE}/fish", dst: /usr/share/fish/vendor_completions.d/ipoib-agent.fish, expand: true, file_info: *data}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/vendor-completions/_ipoib-agent, packager: deb, expand: true, file_info: *data}
  - {src: "${STAGE}/zsh", dst: /usr/share/zsh/site-functions/_ipoib-agent, packager: rpm, expand: true, file_info: *data}

  # rpm leaves behind a folder that the package does not name.
  - {dst: /usr/share/doc/ipoib-agent, type: dir, file_info: *program}
  - {dst: /usr/share/ipoib-agent, type: dir, file_info: *program}
  - {dst: /usr/share/ipoib-agent/slurm, type: dir, file_info: *program}

  - {src: LICENSE, dst: /usr/share/doc/ipoib-agent/copyright, file_info: *data}
  - {src: CHANGELOG.md, dst: /usr/share/doc/ipoib-agent/CHANGELOG.md, file_info: *data}
  - {src: docs/*.md, dst: /usr/share/doc/ipoib-agent/, file_info: *data}
  - {src: deploy/prometheus/prometheus.yml, dst: /usr/share/ipoib-agent/prometheus.yml, file_info: *data}
  - {src: deploy/prometheus/rules.yml, dst: /usr/share/ipoib-agent/rules.yml, file_info: *data}
  - {src: deploy/prometheus/alertmanager.yml, dst: /usr/share/ipoib-agent/alertmanager.yml, file_info: *data}
  - {src: deploy/grafana/dashboard.json, dst: /usr/share/ipoib-agent/dashboard.json, file_info: *data}
  - {src: deploy/slurm/health-check, dst: /usr/share/ipoib-agent/slurm/health-check, file_info: *program}
  - {src: deploy/slurm/verdict, dst: /usr/share/ipoib-agent/slurm/verdict, file_info: *program}
  - {src: deploy/slurm/ipoib.nhc, dst: /usr/share/ipoib-agent/slurm/ipoib.nhc, file_info: *data}
