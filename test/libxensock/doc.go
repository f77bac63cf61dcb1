// Package libxensock tests libxensock through its header, with no MPI. The tests need
// the build tag libxensock, and "make libxensock" before them.
package libxensock
