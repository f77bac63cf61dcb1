package btl

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"github.com/xensock/xensock/internal/base/typed"
	"github.com/xensock/xensock/internal/messaging"
	"github.com/xensock/xensock/modex"
)

// A ModuleName is a word of the btl setting.
type ModuleName string

// The modules of a Rank.
const (
	ModuleXensock ModuleName = "xensock" // shared memory where that works, and TCP elsewhere
	ModuleTCP     ModuleName = "tcp"     // shares no pages
	ModuleSelf    ModuleName = "self"    // from a rank to itself
)

const tcpExclusivity = 100

// openMPIsOwn are other BTLs. A site's btl setting is meant for Open MPI too, and may name them.
var openMPIsOwn = []string{"vader", "sm", "smcuda", "openib", "ofi", "uct", "usnic", "ugni", "portals4"}

// A selection is the modules that may be used.
type selection []ModuleName

// parseSelection follows Open MPI: a list, or ^ and a list of those to leave
// out, where unknown names do no harm.
func parseSelection(text string) (selection, error) {
	list, exclude := strings.CutPrefix(strings.ToLower(typed.Unquote(text)), "^")
	words := typed.List(list)
	if strings.Contains(list, "^") {
		return nil, fmt.Errorf("btl: %q has a ^ that is not at the start: list either the modules to use, or after one ^ those not to", text)
	}
	all := selection{ModuleXensock, ModuleTCP, ModuleSelf}
	for _, word := range words {
		if !exclude && !slices.Contains(all, ModuleName(word)) && !slices.Contains(openMPIsOwn, word) {
			return nil, fmt.Errorf("btl: there is no module %q; there are %v", word, all)
		}
	}
	chosen := slices.DeleteFunc(all, func(m ModuleName) bool { return len(words) > 0 && slices.Contains(words, string(m)) == exclude })
	if len(chosen) == 0 {
		return nil, fmt.Errorf("btl: %q leaves no module: use xensock,self or tcp,self", text)
	}
	return chosen, nil
}

func (s selection) String() string {
	var words []string
	for _, m := range s {
		words = append(words, string(m))
	}
	return strings.Join(words, ",")
}

// A card is what a rank hands in at the rendezvous. Two ranks that have each
// other's cards choose the same module.
type card struct {
	Record      []byte    `json:"record"`
	Versions    []int     `json:"versions"` // These are versions of messaging's frames.
	Modules     selection `json:"modules"`
	Exclusivity uint32    `json:"exclusivity"`
	RequireShm  bool      `json:"require_shm,omitempty"`
	Xen         bool      `json:"xen,omitempty"`
}

// A member is a rank of the job, as this one sees it.
type member struct {
	card
	record modex.Record
	module ModuleName
	why    string // The reason for module. If it is empty, the link's status gives the reason.
}

// readCards returns all ranks as ownRank sees them.
func readCards(cards [][]byte, ownRank int) ([]member, error) {
	members := make([]member, len(cards))
	for rank, packed := range cards {
		m := &members[rank]
		err := json.Unmarshal(packed, &m.card)
		if err == nil {
			m.record, err = modex.Unpack(m.Record, fmt.Sprint("rank ", rank))
		}
		if err != nil {
			return nil, fmt.Errorf("the card of rank %d: %w", rank, err)
		}
		if m.record.Process != (modex.Process{Rank: uint32(rank)}) {
			return nil, fmt.Errorf("the card of rank %d has the record of %s", rank, m.record.Name())
		}
	}
	for rank := range members {
		m := &members[rank]
		m.module, m.why = members[ownRank].choose(*m)
	}
	return members, nil
}

// choose returns the module that takes own's messages to peer, if any.
func (own member) choose(peer member) (ModuleName, string) {
	both := func(m ModuleName) bool { return slices.Contains(own.Modules, m) && slices.Contains(peer.Modules, m) }
	if own.record.Process == peer.record.Process {
		if both(ModuleSelf) {
			return ModuleSelf, "it is this rank"
		}
		return "", fmt.Sprintf("it is this rank, and btl is %v: add self", own.Modules)
	}
	required := own.RequireShm || peer.RequireShm
	// Only a try tells whether two Xen guests share a host. Under Open MPI a wrong
	// guess might take the peer from a faster network, but here there is none.
	near := own.record.Neighbour(peer.record) || own.record.MayBecomeNeighbour(peer.record) || own.Xen && peer.Xen
	bid := min(own.Exclusivity, peer.Exclusivity)
	selections := fmt.Sprintf("btl allows %v here and %v there", own.Modules, peer.Modules)
	switch {
	case !slices.Contains(peer.Versions, messaging.Version):
		return "", fmt.Sprintf("it speaks message versions %v, and we %d: install the same xensock release on both", peer.Versions, messaging.Version)
	case both(ModuleXensock) && (required || !both(ModuleTCP) || near && bid >= tcpExclusivity):
		return ModuleXensock, ""
	case required:
		return "", "require_shm is set, but " + selections + ": add xensock"
	case !both(ModuleTCP):
		return "", selections + ": give both xensock, or both tcp"
	case !both(ModuleXensock):
		return ModuleTCP, selections
	case near:
		return ModuleTCP, fmt.Sprintf("tcp's exclusivity of %d is above xensock's %d", tcpExclusivity, bid)
	}
	return ModuleTCP, "the two have no kernel, region or Xen back end in common"
}
