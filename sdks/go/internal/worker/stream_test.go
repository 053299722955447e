package worker

import (
	"net"
	"sync/atomic"
	"testing"
)

func TestOnlyDataOnTheConnectionEndsASilence(t *testing.T) {
	const pingBytes = 17
	near, far := net.Pipe()
	defer near.Close()
	var quiet atomic.Int64
	for size, want := range map[int]int64{pingBytes: 5, 1400: 0} {
		quiet.Store(5)
		go far.Write(make([]byte, size))
		if _, err := (watchedConn{near, &quiet}).Read(make([]byte, 4096)); err != nil || quiet.Load() != want {
			t.Errorf("after %d bytes: %d ticks, and the error %v", size, quiet.Load(), err)
		}
	}
}
