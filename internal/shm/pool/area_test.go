package pool

import (
	"testing"

	"github.com/xensock/xensock/internal/shm"
)

// A namedSharer is a back end of which only the identity is used.
type namedSharer struct {
	shm.Backend
	shm.AreaSharer
	identity shm.Identity
}

func (s *namedSharer) Identity() shm.Identity { return s.identity }

func TestAnAreaGoesWhereMostPeersAre(t *testing.T) {
	inRegion := func(scope byte) shm.Identity { return shm.Identity{Kind: shm.Region, Scope: [16]byte{scope}} }
	inDomain := func(domain shm.DomainID) shm.Identity { return shm.Identity{Kind: shm.Xen, Domain: domain} }
	first, second, xen := &namedSharer{identity: inRegion(1)}, &namedSharer{identity: inRegion(2)}, &namedSharer{identity: inDomain(1)}
	for name, c := range map[string]struct {
		open   []shm.Backend
		peers  [][]shm.Identity
		want   shm.Backend
		reader shm.DomainID
	}{
		"the region of most":  {[]shm.Backend{first, second}, [][]shm.Identity{{inRegion(1), inRegion(2)}, {inRegion(2)}}, second, shm.NoDomain},
		"regions from before": {[]shm.Backend{first, second}, [][]shm.Identity{{inRegion(3)}}, first, 0},
		"the domain of most":  {[]shm.Backend{xen}, [][]shm.Identity{{inDomain(1)}, {inDomain(3)}, {inDomain(2)}, {inDomain(3)}}, xen, 3},
		"nothing in common":   {[]shm.Backend{xen}, [][]shm.Identity{{inRegion(1)}}, nil, 0},
	} {
		ref := &Ref{Set: Set{List: c.open}}
		if got, reader := ref.chooseForArea(c.peers); got != c.want || reader != c.reader {
			t.Errorf("%s: got %v for domain %d, want %v for domain %d", name, got, reader, c.want, c.reader)
		}
	}
}
