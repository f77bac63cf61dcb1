package main

// #include "bridge.h"
import "C"

// xs_go_sleeper_alarm returns the descriptor that wakes a sleeping rank, or -1.
//
//export xs_go_sleeper_alarm
func xs_go_sleeper_alarm() C.int {
	fd, err := rank.Node.Alarm.SleeperDescriptor()
	if err != nil {
		return -1
	}
	return C.int(fd)
}

//export xs_go_wake
func xs_go_wake(handle C.uintptr_t) { lookUp(handle).link.Sleeper().WakePeer() }
