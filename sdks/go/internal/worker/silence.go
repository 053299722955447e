package worker

import (
	"context"
	"net"
	"sync/atomic"
	"time"

	"google.golang.org/grpc/encoding"
	"google.golang.org/grpc/encoding/proto"
	"google.golang.org/grpc/mem"
)

// A read of this many bytes is more than the pings and window updates that a proxy sends by itself.
const dataBytes = 1024

// silence measures for how long nothing has come on a stream. The time in which a large message
// arrives or is decoded does not count. Nor does the time in which the process is frozen, since it
// adds up ticks and reads no clock.
type silence struct {
	length   atomic.Int64
	decoding atomic.Bool
}

func (s *silence) end() { s.length.Store(0) }

func (s *silence) add(tick time.Duration) time.Duration {
	if s.decoding.Load() {
		s.end()
	}
	return time.Duration(s.length.Add(int64(tick)))
}

func (s *silence) dial(ctx context.Context, target string) (net.Conn, error) {
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", target)
	if err != nil {
		return nil, err
	}
	return watchedConn{conn, s}, nil
}

func (s *silence) codec() encoding.CodecV2 { return watchedCodec{encoding.GetCodecV2(proto.Name), s} }

type watchedConn struct {
	net.Conn
	silence *silence
}

func (c watchedConn) Read(buffer []byte) (int, error) {
	count, err := c.Conn.Read(buffer)
	if count >= dataBytes {
		c.silence.end()
	}
	return count, err
}

type watchedCodec struct {
	encoding.CodecV2
	silence *silence
}

func (c watchedCodec) Unmarshal(data mem.BufferSlice, message any) error {
	c.silence.decoding.Store(true)
	defer c.silence.decoding.Store(false)
	return c.CodecV2.Unmarshal(data, message)
}
