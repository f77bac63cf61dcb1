# shellcheck shell=sh
# What the scripts share that ask about an Open MPI. The Makefile sets MPICC and OMPI_INFO.

fail() {
	printf 'xensock: %s\n' "$*" >&2
	exit 1
}

# mpi_version prints the release, such as 4.1.4, if xensock can be built for it.
mpi_version() {
	command -v "$MPICC" >/dev/null || fail "$MPICC not found: run scripts/install-deps, or set MPICC"
	release=$("$MPICC" --showme:version 2>&1 | sed -n 's/.*Open MPI \([0-9]*\.[0-9]*\.[0-9]*\).*/\1/p')
	case $release in
	4.1.* | 5.*) echo "$release" ;;
	'') fail "$MPICC is not Open MPI's: set MPICC to the mpicc of Open MPI 4.1 or 5" ;;
	*) fail "$MPICC belongs to Open MPI $release: set MPICC to the mpicc of Open MPI 4.1 or 5" ;;
	esac
}

# mpi_info KEY OPTION... prints one value from ompi_info.
mpi_info() {
	key=$1
	shift
	"$OMPI_INFO" --parsable "$@" 2>/dev/null | tr -d '\0' | sed -n "s/^$key://p" | head -n 1 | grep . ||
		fail "$OMPI_INFO does not tell $key: set OMPI_INFO to the ompi_info that goes with $MPICC"
}
