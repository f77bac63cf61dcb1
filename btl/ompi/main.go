// Command ompi is the Go half of mca_btl_xensock.so. It is built as a C archive,
// and knows nothing of Open MPI: the C files in adapter/ implement the BTL
// interface, write and poll rings, and call this for everything else. Go never
// calls them, so Go's threads never enter Open MPI.
package main

// #include "bridge.h"
import "C"

import (
	"context"
	"fmt"
	"os"
	"runtime"
	"unsafe"

	"github.com/xensock/xensock/btl"
	"github.com/xensock/xensock/internal/link"
	"github.com/xensock/xensock/modex"
)

func main() {}

// Open MPI opens and closes a component on one thread.
var (
	values    = map[string]string{}
	settings  btl.Settings
	component *btl.Component
	// pinned holds what C keeps pointers to. It is never unpinned: the component
	// is opened once in a process.
	pinned runtime.Pinner
)

// succeeded tells the user of an error.
func succeeded(err error) C.bool {
	if err != nil {
		fmt.Fprintln(os.Stderr, "xensock:", err)
	}
	return err == nil
}

// xs_go_started returns once the runtime is up, as every export waits for that.
//
//export xs_go_started
func xs_go_started() {}

// registered returns the parameters and then their former names, without help:
// Open MPI passes on only the values of names that it was given.
func registered() []btl.Parameter {
	all := btl.Parameters()
	for _, name := range btl.FormerNames() {
		all = append(all, btl.Parameter{Name: name})
	}
	return all
}

//export xs_go_parameter
func xs_go_parameter(index C.size_t, out *C.xs_parameter) C.bool {
	all := registered()
	if int(index) >= len(all) {
		return false
	}
	p := all[index]
	*out = C.xs_parameter{name: C.CString(p.Name), fallback: C.CString(p.Default), help: C.CString(p.Help), hidden: p.Help == ""}
	return true
}

//export xs_go_set
func xs_go_set(index C.size_t, value *C.char) {
	values[registered()[index].Name] = C.GoString(value)
}

//export xs_go_configure
func xs_go_configure(out *C.xs_settings) C.bool {
	var err error
	settings, err = btl.ParseSettings(values)
	out.eager_limit = C.size_t(settings.EagerLimit)
	out.rndv_eager_limit = C.size_t(settings.RndvEagerLimit)
	out.max_send_size = C.size_t(settings.MaxSendSize)
	out.max_send_size_on_tcp = C.size_t(settings.MaxSendSizeOnTCP)
	out.put, out.get = C.bool(settings.Put), C.bool(settings.Get)
	out.put_limit = C.size_t(settings.PutLimit)
	out.get_limit = C.size_t(settings.GetLimit)
	out.rdma_pipeline_send_length = C.size_t(settings.PipelineSendLength)
	out.rdma_pipeline_frag_size = C.size_t(settings.PipelineFragSize)
	out.min_rdma_pipeline_size = C.size_t(settings.MinPipelineSize)
	for module, index := range modules {
		out.exclusivity[index] = C.uint32_t(settings.Exclusivity(module))
	}
	return succeeded(err)
}

var modules = map[btl.Module]C.xs_module{btl.SharedMemory: C.XS_SHARED_MEMORY, btl.Anywhere: C.XS_ANYWHERE}

//export xs_go_open
func xs_go_open(job, rank C.uint32_t, asked C.bool, out *C.xs_opened) C.bool {
	var err error
	if component, err = btl.Open(modex.Process{Job: uint32(job), Rank: uint32(rank)}, settings, os.Stderr); err == nil {
		signals, record := link.NodeOf(component).Signals(), component.Record()
		pinned.Pin(signals)
		*out = C.xs_opened{signals: unsafe.Pointer(signals), record: C.CBytes(record), record_size: C.size_t(len(record))}
	}
	// A job that has not asked for xensock does not hear of it.
	if !asked {
		return err == nil
	}
	return succeeded(err)
}

// xs_go_close waits for each peer's answer, or for its death or peer_timeout.
// A link that fails by now has nothing more to deliver that was waited for.
//
//export xs_go_close
func xs_go_close() {
	for _, p := range peers.byLink {
		p.release()
	}
	_ = component.Close(context.Background())
}
