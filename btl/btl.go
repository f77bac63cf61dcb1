// Package btl carries messages between the ranks of a job, through shared memory
// where two ranks can share it and through TCP elsewhere.
//
// A Go program calls [Join], and uses the [Rank] that it returns to send,
// receive, put and get. Launching, matching and collectives are left to MPI.
// [Open], [Component] and [Settings] are the part that the C library
// libxensock puts under Open MPI: parameters, back ends, listeners and bids.
//
// Any process that has read a rank's record is trusted as a peer of that rank,
// and Join gives the records only to those who prove the job's key: see
// [Config.Key]. A peer can touch only the buffers whose keys it knows, and
// nonsense from it ends only its own link. Messages are not encrypted.
package btl
