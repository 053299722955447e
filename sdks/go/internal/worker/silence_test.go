package worker

import (
	"net"
	"testing"
	"time"
)

func TestOnlyDataOnTheConnectionEndsASilence(t *testing.T) {
	const pingBytes = 17
	near, far := net.Pipe()
	defer near.Close()
	for size, want := range map[int]time.Duration{pingBytes: time.Second, 1400: 0} {
		var s silence
		s.add(time.Second)
		go far.Write(make([]byte, size))
		if _, err := (watchedConn{near, &s}).Read(make([]byte, 4096)); err != nil || s.add(0) != want {
			t.Errorf("after %d bytes: a silence of %v, and the error %v", size, s.add(0), err)
		}
	}
}
