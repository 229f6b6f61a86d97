# Installs the agent, and gives all hosts one configuration:
#   ansible-playbook -i inventory ipoib-agent.yml -e ipoib_agent_package=/path/to/the.deb
- name: Install and configure ipoib-agent
  hosts: infiniband
  become: true
  vars:
    ipoib_agent_config: |
      # The defaults suit most clusters. configuration.md lists the settings.
  tasks:
    - name: Copy the package
      ansible.builtin.copy:
        src: "{{ ipoib_agent_package }}"
        dest: /var/cache/{{ ipoib_agent_package | basename }}
        mode: "0644"
      register: package

    - name: Install the .deb
      ansible.builtin.apt:
        deb: "{{ package.dest }}"
      when: ipoib_agent_package.endswith('.deb')

    - name: Install the .rpm
      ansible.builtin.dnf:
        name: "{{ package.dest }}"
        disable_gpg_check: true # make dist signs nothing
      when: ipoib_agent_package.endswith('.rpm')

    # If check-config finds a mistake, the old file stays and nothing is reloaded.
    - name: Write the configuration
      ansible.builtin.copy:
        content: "{{ ipoib_agent_config }}"
        dest: /etc/ipoib-agent/config.toml
        mode: "0644"
        validate: /usr/bin/ipoib-agent check-config %s
      notify: Reload ipoib-agent

    - name: Start the agent, now and at boot
      ansible.builtin.systemd:
        name: ipoib-agent
        state: started
        enabled: true

  handlers:
    - name: Reload ipoib-agent
      ansible.builtin.systemd:
        name: ipoib-agent
        state: reloaded
