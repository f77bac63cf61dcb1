package btl_test

import (
	"context"
	"crypto/rand"
	"fmt"
	"log"
	"net"
	"sync"

	"github.com/xensock/xensock/btl"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

// Two ranks in one process. Under mpirun or srun, each would be a process of its
// own, and call Join with an empty Config.
func Example() {
	ctx := context.Background()
	secret := rand.Text()
	settings := btl.MCA{"btl": "xensock,self", "btl_xensock_if_include": "lo"}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	check(err)

	var other sync.WaitGroup
	defer other.Wait()
	other.Go(func() {
		rank, err := btl.Join(ctx, btl.Config{MCA: settings, Key: secret, Rank: 1, Size: 2, Rendezvous: listener.Addr().String()})
		check(err)
		var key btl.Key
		_, err = rank.Recv(ctx, 0, key[:])
		check(err)
		check(rank.Put(ctx, 0, key, 7, []byte("world")))
		check(rank.Send(ctx, 0, 42, nil))
		check(rank.Close(ctx))
	})

	rank, err := btl.Join(ctx, btl.Config{MCA: settings, Key: secret, Rank: 0, Size: 2, Listener: listener})
	check(err)
	text := []byte("hello, .....")
	key := rank.Register(text)
	check(rank.Send(ctx, 1, 0, key[:]))
	m, err := rank.Recv(ctx, btl.Any, nil)
	check(err)
	rank.Deregister(key)
	fmt.Printf("%s: tag %d from rank %d, by %s\n", text, m.Tag, m.From, rank.Peers()[m.From].Path)
	check(rank.Close(ctx))
	// Output: hello, world: tag 42 from rank 1, by shm
}
