// Command bridge is the Go half of libxensock, and is built into libxensock-go.so.
// The C files in the directory above write and poll rings, and call this for
// everything else. Go never calls them, so Go's threads never enter the program.
//
// The settings below keep Go from watching the cgroup's CPU limit. They are here and
// not in GODEBUG, so that one which a later Go has dropped fails the build and not the job.
//
//go:debug containermaxprocs=0
//go:debug updatemaxprocs=0
package main

// #include "bridge.h"
import "C"

import (
	"context"
	"os"
	"runtime"
	"unsafe"

	"github.com/xensock/xensock/internal/rank/component"
	"github.com/xensock/xensock/internal/rank/params"
	"github.com/xensock/xensock/internal/sys/forkmark"
	"github.com/xensock/xensock/modex"
)

func main() {}

// The library is opened and closed on one thread.
var (
	rank *component.Component
	// pinned holds what C keeps pointers to, until the library is closed.
	pinned runtime.Pinner
	// contact outlasts rank if keepsRecord is set.
	contact     *component.Contact
	keepsRecord bool
)

// setReason writes text into why, and cuts it if it is too long.
func setReason(why *C.xs_reason, text string) {
	buffer := bytesAt(unsafe.Pointer(&why.text), C.size_t(len(why.text)))
	length := copy(buffer[:len(buffer)-1], text)
	buffer[length] = 0
}

// xs_go_started returns once the runtime is up, as every export waits for that.
//
//export xs_go_started
func xs_go_started() {}

//export xs_go_fork_mark
func xs_go_fork_mark() C.int { return C.int(forkmark.Signal) }

func parseSettings(config *C.xs_config) (params.Settings, error) {
	values := map[string]string{}
	for _, setting := range unsafe.Slice(config.settings, config.setting_count) {
		values[C.GoString(setting.name)] = C.GoString(setting.value)
	}
	settings, err := params.Parse(values)
	settings.Ranks, settings.LocalRanks = int(config.ranks), int(config.local_ranks)
	return settings, err
}

func limitsOf(s params.Settings) C.xs_limits {
	return C.xs_limits{
		eager_limit:               C.size_t(s.EagerLimit),
		rndv_eager_limit:          C.size_t(s.RndvEagerLimit),
		rndv_eager_limit_on_tcp:   C.size_t(s.RndvEagerLimitOnTCP),
		max_send_size:             C.size_t(s.MaxSendSize),
		max_send_size_on_tcp:      C.size_t(s.MaxSendSizeOnTCP),
		put:                       C.bool(s.Put),
		get:                       C.bool(s.Get),
		sleeps:                    C.bool(s.Sleep),
		put_limit:                 C.size_t(s.PutLimit),
		get_limit:                 C.size_t(s.GetLimit),
		rdma_pipeline_send_length: C.size_t(s.PipelineSendLength),
		rdma_pipeline_frag_size:   C.size_t(s.PipelineFragSize),
		min_rdma_pipeline_size:    C.size_t(s.MinPipelineSize),
		near_exclusivity:          C.uint32_t(s.Exclusivity),
		awaited_exclusivity:       C.uint32_t(component.AwaitedExclusivity(s)),
		far_exclusivity:           C.uint32_t(component.FarExclusivity(s)),
	}
}

//export xs_go_open
func xs_go_open(config *C.xs_config, out *C.xs_opened, why *C.xs_reason) C.xs_open_result {
	settings, err := parseSettings(config)
	if err != nil {
		setReason(why, err.Error())
		return C.XS_BAD_SETTING
	}
	self := modex.Process{Job: uint32(config.self.job), Rank: uint32(config.self.rank)}
	if contact == nil {
		contact = component.NewContact()
	}
	keepsRecord = bool(config.keeps_record)
	rank, err = contact.Open(self, settings, os.Stderr, nil)
	if err != nil {
		setReason(why, err.Error())
		return C.XS_UNAVAILABLE
	}
	rank.Node.Alarm.ForC.Store(true)
	signals := rank.Node.Alarm.Signals
	pinned.Pin(signals)
	pinned.Pin(&rank.Packed[0])
	out.signals = unsafe.Pointer(signals)
	out.self = C.xs_self{limits: limitsOf(settings), record: unsafe.Pointer(&rank.Packed[0]), record_size: C.size_t(len(rank.Packed))}
	out.self.host = hostOf(rank.Self)
	return C.XS_OPENED
}

// xs_go_close waits for each peer's answer, or for its death or peer_timeout.
// It ignores a link that fails now, because the program no longer waits for its messages.
//
//export xs_go_close
func xs_go_close() {
	areas.close()
	for _, p := range peers.byLink {
		p.drop()
	}
	_ = rank.Close(context.Background())
	if keepsRecord {
		contact.Keep(rank)
	} else {
		contact = nil
	}
	rank.Report(nil)
	pinned.Unpin()
	rank = nil
}
