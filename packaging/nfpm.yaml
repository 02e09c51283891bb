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

# This list comes last, because scripts/package appends the documents of an rpm to it.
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
  - {src: LICENSE, dst: /usr/share/licenses/stepmgr/LICENSE, type: license, packager: rpm}

  # An rpm owns, and so removes, only the directories that are listed.
  - {type: dir, dst: /etc/stepmgr}
  - {type: dir, dst: /etc/stepmgr/stepmgr.d}
  - {type: dir, dst: /usr/lib/stepmgr}
  - {type: dir, dst: /usr/lib/stepmgr/slurm-commands}
  - {type: dir, dst: /usr/share/doc/stepmgr}
  - {type: dir, dst: /usr/share/doc/stepmgr/guides}
  - {type: dir, dst: /usr/share/stepmgr}
  - {type: dir, dst: /usr/share/stepmgr/prometheus}
  - {type: dir, dst: /usr/share/stepmgr/slurm}
  - {type: dir, dst: /usr/share/licenses/stepmgr, packager: rpm}
  # rpm leaves this one for as long as it holds the history.
  - {type: dir, dst: /var/lib/stepmgr, file_info: {mode: 0700}, packager: rpm}
  # These are shared with the shells, which may not be installed.
  - {type: dir, dst: /usr/share/fish, packager: rpm}
  - {type: dir, dst: /usr/share/fish/vendor_completions.d, packager: rpm}
  - {type: dir, dst: /usr/share/zsh, packager: rpm}
  - {type: dir, dst: /usr/share/zsh/site-functions, packager: rpm}
