// Package duelypb holds the messages and the gRPC client of Duely's API, generated from proto/.
// The client of the package duely gives a [SchedulerClient] that follows a failover.
package duelypb
