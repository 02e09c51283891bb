# Read by scripts/package, in a directory that holds the installed tree as root/.
name: stepmgr
version: ${VERSION}
arch: ${ARCH}
platform: linux
section: admin
priority: optional
maintainer: The stepmgr project
license: Apache-2.0
description: |-
  job and step manager on systemd scopes and cgroups
  stepmgr runs and queues jobs on one Linux node. It enforces a limit or
  refuses it, ends every process of a step, gives true out-of-memory verdicts,
  and leaves no process, cgroup or unit behind.
recommends: [dbus]

contents:
  - src: root/usr/
    dst: /usr
  - src: root/etc/stepmgr/stepmgr.yaml
    dst: /etc/stepmgr/stepmgr.yaml
    type: config|noreplace
  - src: root/etc/pam.d/stepmgr
    dst: /etc/pam.d/stepmgr
    type: config|noreplace
  - src: root/etc/pam.d/stepmgr-stay
    dst: /etc/pam.d/stepmgr-stay
    type: config|noreplace
  - dst: /etc/stepmgr
    type: dir
  - dst: /etc/stepmgr/stepmgr.d
    type: dir
  - dst: /usr/lib/stepmgr
    type: dir
  - dst: /usr/lib/stepmgr/slurm-commands
    type: dir
  - dst: /usr/share/doc/stepmgr
    type: dir
  - dst: /usr/share/doc/stepmgr/guides
    type: dir

scripts:
  preinstall: scripts/preinstall
  postinstall: scripts/postinstall
  preremove: scripts/preremove
  postremove: scripts/postremove

# gzip is quick, and every dpkg and rpm reads it.
deb:
  compression: gzip
rpm:
  compression: gzip
