# What the RPMs need of a distribution, for an RPM database on Debian. Both packages
# only describe files that Debian has installed. RHEL's Open MPI has an epoch too.
Name: openmpi
Epoch: 2
Version: %{release_of_openmpi}
Release: 1
Summary: Open MPI
License: BSD

%description
Open MPI.

%package -n base
Summary: The C library, a shell and groupadd
Provides: /bin/sh shadow-utils
Provides: %(%{_rpmconfigdir}/elfdeps --provides /usr/lib/*/libc.so.6 | xargs)

%description -n base
The C library, a shell and groupadd.

%install
mkdir -p %{buildroot}%{components}

%files
%dir %{components}

%files -n base
