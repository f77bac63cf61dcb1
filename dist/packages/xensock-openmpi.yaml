# nfpm's description of the components' package. scripts/package sets the variables.
name: xensock-openmpi
version: ${VERSION}
version_schema: none
release: ${RELEASE}
arch: ${ARCH}
section: net
priority: optional
maintainer: ${MAINTAINER}
license: BSD-3-Clause
description: |-
  shared-memory transport for virtual machines, for Open MPI ${SERIES}
  xensock gives QEMU or Xen guests on one host rings in shared pages, and uses
  TCP between all others. MPI programs, kernels and hypervisors stay unmodified.

  This package is for guests that run MPI jobs. It has the components for the
  Open MPI ${SERIES} of ${SYSTEM}.

contents:
  - {src: "${STAGE}/components/*", dst: "${COMPONENTDIR}/", expand: true}
  - {src: "${STAGE}/doc", dst: /usr/share/doc/xensock-openmpi, type: tree, expand: true}

# The components use Open MPI's internals, so they fit only one series.
overrides:
  deb:
    depends: ["xensock (= ${VERSION})", "${LIBRARIES}", "${OPENMPI} (<< ${NEXT_SERIES}~)"]
    recommends: [openmpi-bin]
    conflicts: ["openmpi-bin (>= ${NEXT_SERIES}~)"]
    # The components were once in that package.
    replaces: [xensock]
    scripts:
      postinstall: dist/packages/openmpi-postinst
      preremove: dist/packages/openmpi-prerm
  rpm:
    depends: ["xensock = ${VERSION}", "${LIBRARIES}", "${OPENMPI} >= ${OPENMPI_VERSION}", "${OPENMPI} < ${NEXT_SERIES}~"]
