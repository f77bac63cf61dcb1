package modex_test

import (
	"context"
	"fmt"
	"log"
	"net"

	"github.com/xensock/xensock/modex"
)

// Two ranks exchange their records, and find that they have a region in common.
func Example() {
	ctx := context.Background()
	part := func(rank int, host string) (modex.Record, modex.Meeting) {
		record := modex.Record{Process: modex.Process{Rank: uint32(rank)}, Host: host, Region: modex.ID{42}}
		card, err := record.Pack()
		if err != nil {
			log.Fatal(err)
		}
		return record, modex.Meeting{Job: "example", Key: "a long random secret", Rank: rank, Size: 2, Card: card}
	}

	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		log.Fatal(err)
	}
	go func() {
		_, meeting := part(0, "vm1")
		if _, err := meeting.Serve(ctx, listener); err != nil {
			log.Fatal(err)
		}
	}()

	own, meeting := part(1, "vm2")
	cards, err := meeting.Attend(ctx, new(net.Dialer), listener.Addr().String())
	if err != nil {
		log.Fatal(err)
	}
	peer, err := modex.Unpack(cards[0], "rank 0")
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(peer.Name(), "is a neighbour:", own.Neighbour(peer))
	// Output: rank 0 on vm1 is a neighbour: true
}
