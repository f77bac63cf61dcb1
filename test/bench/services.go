package main

import (
	"cmp"
	"context"
	"os"

	"github.com/xensock/xensock/test/bench/services"
)

// services runs net/http, gRPC and Redis clients and servers over xensock, and over loopback TCP.
func (b bench) services(ctx context.Context) error {
	options := services.Options{Program: b.program("servicepeer"), Rows: b.picked, Rounds: cmp.Or(*rounds, 8), Turn: *turnLength, Profiles: *profiles}
	return services.Run(ctx, options, os.Stdout)
}
