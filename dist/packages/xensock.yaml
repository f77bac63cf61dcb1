# nfpm's description of the commands' package. scripts/package sets the variables.
name: xensock
version: ${VERSION}
version_schema: none
arch: ${ARCH}
section: net
priority: optional
maintainer: ${MAINTAINER}
license: BSD-3-Clause
description: |-
  shared-memory transport for virtual machines
  xensock gives QEMU or Xen guests on one host rings in shared pages, and uses
  TCP between all others. MPI programs, kernels and hypervisors stay unmodified.

  This package is for guests and for their hosts, and needs no Open MPI. It has
  xsctl to manage shared memory, xsbench to measure it, and xsvm to boot
  throw-away guests. Guests that run MPI jobs also need xensock-openmpi.

contents:
  - {src: "${STAGE}/usr/bin/*", dst: /usr/bin/, expand: true}
  - {src: "${STAGE}/usr/lib/systemd/system/*", dst: /usr/lib/systemd/system/, expand: true}
  - {src: "${STAGE}/usr/share/man/man1/*", dst: /usr/share/man/man1/, expand: true}
  - {src: "${STAGE}/usr/share/bash-completion/completions/*", dst: /usr/share/bash-completion/completions/, expand: true}
  - {src: "${STAGE}/usr/share/fish/vendor_completions.d/*", dst: /usr/share/fish/vendor_completions.d/, expand: true}
  - {src: "${STAGE}/usr/share/zsh/vendor-completions/*", dst: /usr/share/zsh/vendor-completions/, expand: true, packager: deb}
  - {src: "${STAGE}/usr/share/zsh/vendor-completions/*", dst: /usr/share/zsh/site-functions/, expand: true, packager: rpm}
  - {src: "${STAGE}/doc", dst: /usr/share/doc/xensock, type: tree, expand: true}
  - {src: dist/60-xensock.rules, dst: /usr/lib/udev/rules.d/, file_info: {mode: 0644}}
  - {src: dist/xensock.conf, dst: /usr/lib/modules-load.d/, file_info: {mode: 0644}}
  - {src: dist/xensock.sysusers, dst: /usr/lib/sysusers.d/xensock.conf, file_info: {mode: 0644}}
  - {src: dist/xensock-relay.default, dst: /etc/default/xensock-relay, type: config|noreplace, file_info: {mode: 0644}}
  - {src: dist/packages/lintian-overrides, dst: /usr/share/lintian/overrides/xensock, file_info: {mode: 0644}, packager: deb}

scripts:
  postinstall: dist/packages/postinstall
  preremove: dist/packages/preremove
  postremove: dist/packages/postremove

overrides:
  deb:
    depends: [passwd | systemd-sysusers]
    # So an upgrade from a repository keeps the components that this package once had.
    recommends: [xensock-openmpi, udev, kmod]
    suggests: [libvirt-daemon-system, qemu-system-x86, busybox-static, iproute2, xz-utils]
  rpm:
    depends: [/bin/sh, shadow-utils]
    recommends: [systemd-udev, kmod]
    suggests: [xensock-openmpi]
    scripts:
      preinstall: dist/packages/preinstall-rpm
