package btl

import (
	"context"
	"fmt"
	"testing"

	. "github.com/xensock/xensock/internal/testkit"
)

// benchmark runs each end's step b.N times, receiving by rank and from Any.
func benchmark(b *testing.B, first, second func(r *Rank, from int, buf []byte) error) {
	for _, source := range []string{"rank", "any"} {
		for _, size := range []int{8, 1 << 20} {
			b.Run(fmt.Sprint(source, "/", size), func(b *testing.B) {
				zero, one := pair(b, "backends=local")
				Check(b, talk(bounded(b), zero, one, 1, 8<<20))
				repeat := func(r *Rank, step func(*Rank, int, []byte) error) func() error {
					from, buf := 1-r.Rank(), make([]byte, size)
					if source == "any" {
						from = Any
					}
					return func() (err error) {
						for i := 0; i < b.N && err == nil; i++ {
							err = step(r, from, buf)
						}
						return err
					}
				}
				b.ResetTimer()
				Check(b, Together(repeat(zero, first), repeat(one, second)))
			})
		}
	}
}

func send(r *Rank, _ int, buf []byte) error { return r.Send(context.Background(), 1-r.Rank(), 0, buf) }

func recv(r *Rank, from int, buf []byte) error {
	return Second(r.Recv(context.Background(), from, buf))
}

func BenchmarkRate(b *testing.B) { benchmark(b, send, recv) }

func BenchmarkPingPong(b *testing.B) {
	both := func(first, second func(*Rank, int, []byte) error) func(*Rank, int, []byte) error {
		return func(r *Rank, from int, buf []byte) error {
			if err := first(r, from, buf); err != nil {
				return err
			}
			return second(r, from, buf)
		}
	}
	benchmark(b, both(send, recv), both(recv, send))
}

// One goroutine plays both ends, so this measures the code's own cost even on a busy machine.
func BenchmarkBothEnds(b *testing.B) {
	for name, from := range map[string]int{"rank": 0, "any": Any} {
		b.Run(name, func(b *testing.B) {
			zero, one := pair(b, "backends=local")
			Check(b, talk(bounded(b), zero, one, 1, 8<<20))
			buf := make([]byte, 8)
			for b.Loop() {
				if send(zero, 0, buf) != nil || recv(one, from, buf) != nil {
					b.Fatal("a message failed")
				}
			}
		})
	}
}
