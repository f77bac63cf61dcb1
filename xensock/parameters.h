/* Code generated from Go by "make generate". DO NOT EDIT. */
#pragma once

#include <stddef.h>
#include <stdint.h>

#define XS_PARAMETERS \
    {"backends", "local,region,xen", "Ways to share memory, with commas: local (within one guest), region (between QEMU guests), xen (between Xen guests); or none, for TCP only"}, \
    {"region", "", "File or device that holds the region; if empty, every region of the guest that the rank may open"}, \
    {"region_share", "0", "Most that the job may take of each region, divided evenly among its ranks; links that do not fit use TCP: up to 64G, or 0 for no limit"}, \
    {"host_id", "", "Name of this Xen host; xensock outbids other BTLs for peers with the same one. If empty, what \"xsctl xen host-id\" has set in dom0"}, \
    {"ring_size", "1M", "Size to which the ring to a busy peer grows: a power of two from 4k to 16M"}, \
    {"mailbox_ranks", "8", "In a job of at least this many ranks, the first short messages to a neighbour go through a mailbox in the region, and need no link; 0 is never"}, \
    {"eager_limit", "32k", "Longest message, with Open MPI's header, that is sent without waiting for the receiver: 128 to 16M"}, \
    {"rndv_eager_limit", "auto", "Bytes of a longer message that go with its first fragment; no threshold, and capped by eager_limit: 0 to 16M, or auto for 16k to a neighbour and 32k to others"}, \
    {"max_send_size", "auto", "Size, with Open MPI's header, of each later fragment of a longer message: 128 to 16M, or auto for 32k through a ring and 254k over TCP"}, \
    {"flags", "1", "Ways to move a long message, as a sum or by name: send=1 (required, and the fastest), put=2, get=4. Windows have put and get regardless"}, \
    {"put_limit", "1G", "Longest single put; Open MPI divides longer ones: 128 to 1G"}, \
    {"get_limit", "1G", "Longest single get; Open MPI divides longer ones: 128 to 1G"}, \
    {"min_rdma_pipeline_size", "256k", "With put in flags, messages longer than this go by put; raised to eager_limit plus rdma_pipeline_send_length: 0 to 1G"}, \
    {"rdma_pipeline_send_length", "64k", "Bytes at the end of such a message that go by send all the same; no threshold: 0 to 1G"}, \
    {"rdma_pipeline_frag_size", "1M", "Size of each put of such a message, capped by put_limit; no limit on the message: 128 to 1G"}, \
    {"exclusivity", "65535", "Bid for peers that share memory; the highest BTL wins (vader 65536, openib 1024, tcp 100). For other peers xensock bids at most 50, or 101 if they may share memory after a drain"}, \
    {"if_include", "", "Listen only on these interfaces or networks, with commas (eth0,192.168.0.0/16); if neither this nor if_exclude is set, as btl_tcp_if_include and btl_tcp_if_exclude say, or else on all"}, \
    {"if_exclude", "", "Do not listen on these interfaces or networks, with commas; not together with if_include"}, \
    {"port_min", "", "Lowest TCP port to listen on; 0 lets the kernel choose. If empty, as btl_tcp_port_min_v4 and btl_tcp_port_range_v4 say, or else 0"}, \
    {"port_range", "0", "Number of ports from port_min on, at least one for each rank in a guest; 0 is all up to 65535"}, \
    {"peer_timeout", "120", "Seconds (or a time such as 5m) for which a peer's guest may be silent before the job is ended; 0 is for ever"}, \
    {"sleep", "true", "Let a rank that is blocked in MPI give up its core: at once if the core is found to be shared, and otherwise after 12 ms"}, \
    {"require_shm", "false", "End the job instead of reaching a peer by TCP or another network BTL"}, \
    {"report", "false", "In MPI_Finalize, each rank prints its peers, their domain IDs, the path, why, and the bytes on each path"}, \
    {"max_rdma_size", "", NULL}, \
    {"min_rdma_size", "", NULL}, \
    {"min_send_size", "", NULL}
#define XS_GO_ONLY_PARAMETERS \
    "rendezvous", \
    "key"
#define XS_FALSE_WORDS \
    "0", \
    "f", \
    "false", \
    "n", \
    "no", \
    "disabled", \
    "off"
