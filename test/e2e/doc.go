// Package e2e tests the component under stock mpirun: on this machine with the
// build tag "mpi", and in real guests with "mpi,guests". The tests use what
// make has built. "make test" runs them, "make test-long" those that also have
// the tag "long", and "make test-full" those with the tag "full".
package e2e
