// Command messages is a job of Go ranks, each of which sends to, puts to and gets
// from every rank, and checks every byte. With the argument "kill", the last rank
// is then killed, and the others must notice and carry on.
package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"syscall"

	"github.com/xensock/xensock/btl"
)

var (
	ctx   = context.Background()
	sizes = []int{0, 1, 4096, 32 << 10, 32<<10 + 1, 1<<20 + 1, 8}
)

const slot = 100000

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func content(from, to, size int) []byte {
	b := make([]byte, size)
	_, _ = rand.NewChaCha8([32]byte{byte(from), byte(to), byte(size)}).Read(b)
	return b
}

func verify(what string, got []byte, from, to, size int) {
	if !bytes.Equal(got, content(from, to, size)) {
		log.Fatalf("a %s of %d bytes from rank %d to %d arrived wrong", what, size, from, to)
	}
}

// exchange is among the first n ranks.
func exchange(r *btl.Rank, n int) {
	me, target := r.Rank(), make([]byte, n*slot)
	key := r.Register(target)
	var requests []btl.Request
	for peer := range n {
		for tag, size := range sizes {
			requests = append(requests, r.StartSend(peer, btl.Tag(tag), content(me, peer, size)))
		}
		requests = append(requests, r.StartSend(peer, 0, key[:]))
	}
	buf := make([]byte, slices.Max(sizes))
	for peer := range n {
		for tag, size := range sizes {
			m, err := r.Recv(ctx, peer, buf)
			check(err)
			if m.Tag != btl.Tag(tag) {
				log.Fatalf("message %d is %+v", tag, m)
			}
			verify("message", buf[:m.Size], peer, me, size)
		}
		var theirs btl.Key
		_, err := r.Recv(ctx, peer, theirs[:])
		check(errors.Join(err, r.Put(ctx, peer, theirs, me*slot, content(me, peer, slot)), r.Get(ctx, peer, theirs, me*slot, buf[:slot])))
		verify("get", buf[:slot], me, peer, slot)
		if err := r.Put(ctx, peer, theirs, n*slot, buf[:1]); !errors.Is(err, btl.ErrBounds) {
			log.Fatalf("a put out of bounds: %v", err)
		}
		check(r.Send(ctx, peer, 0, nil))
	}
	for peer := range n {
		_, err := r.Recv(ctx, peer, nil)
		check(err)
		verify("put", target[peer*slot:][:slot], peer, me, slot)
	}
	r.Deregister(key)
	for _, request := range requests {
		check(request.Wait(ctx))
	}
}

// kill has the last rank die under the others' sends and receives.
func kill(r *btl.Rank) {
	victim := r.Size() - 1
	if r.Rank() == victim {
		for peer := range victim {
			_, err := r.Recv(ctx, peer, nil)
			check(err)
		}
		check(syscall.Kill(os.Getpid(), syscall.SIGKILL))
		select {}
	}
	last, unwanted := r.StartSend(victim, 0, nil), r.StartSend(victim, 0, make([]byte, 1<<20))
	check(last.Wait(ctx))
	_, recvErr := r.Recv(ctx, victim, nil)
	for _, err := range []error{recvErr, unwanted.Wait(ctx)} {
		if dead, ok := errors.AsType[*btl.PeerError](err); !ok || dead.Rank != victim {
			log.Fatalf("want the death of rank %d, got %v", victim, err)
		}
	}
	fmt.Println(recvErr)
	exchange(r, victim)
}

func main() {
	r, err := btl.Join(ctx, btl.Config{})
	check(err)
	exchange(r, r.Size())
	if slices.Contains(os.Args[1:], "kill") {
		kill(r)
		if r.Close(ctx) == nil {
			log.Fatal("Close says that all was delivered")
		}
	} else {
		check(r.Close(ctx))
	}
	fmt.Printf("rank %d passed\n", r.Rank())
}
