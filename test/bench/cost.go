package main

import (
	"fmt"
	"os"
	"time"
)

// costRows are the figures that withCost adds.
var costRows = []row{{key: "wall", label: "The whole job, s"}, {key: "cpu", label: "Its CPU time, s"}}

// withCost adds the time from the start of mpirun to its end, and the CPU time of the whole machine
// meanwhile. Open MPI's daemons detach themselves, so mpirun's own account would lack their ranks.
func withCost(job contender) contender {
	return func() (string, error) {
		busyBefore, err := busySeconds()
		if err != nil {
			return "", err
		}
		start := time.Now()
		out, err := job()
		wall := time.Since(start)
		if err != nil {
			return out, err
		}
		busy, err := busySeconds()
		return out + "\n" + figureLine("wall", wall.Seconds()) + figureLine("cpu", busy-busyBefore), err
	}
}

func busySeconds() (float64, error) {
	const ticksPerSecond = 100 // USER_HZ
	stat, err := os.ReadFile("/proc/stat")
	if err != nil {
		return 0, err
	}
	var user, nice, system, idle, iowait, irq, softirq float64
	_, err = fmt.Sscanf(string(stat), "cpu %f %f %f %f %f %f %f", &user, &nice, &system, &idle, &iowait, &irq, &softirq)
	if err != nil {
		return 0, fmt.Errorf("reading /proc/stat: %w", err)
	}
	return (user + nice + system + irq + softirq) / ticksPerSecond, nil
}
