package worker

import (
	"bytes"
	"fmt"
	"unicode/utf8"

	pb "duely.invalid/duely/internal/workerpb"
)

const (
	pieceBytes = 64 << 10
	headBytes  = 768 << 10
	tailBytes  = 256 << 10
)

// An output is an attempt's log. Its head goes out as it comes, and its tail at the end.
type output struct {
	headSize      int
	unsent, tail  []byte
	leftOut       int
	sequence      uint32
	tailIsNews    bool
	closed, ended bool
}

// write takes whole UTF-8 characters.
func (o *output) write(data []byte) {
	if len(o.tail) == 0 {
		head := boundary(data, headBytes-o.headSize)
		o.unsent = append(o.unsent, data[:head]...)
		o.headSize += head
		data = data[head:]
		o.tailIsNews = len(data) > 0
	}
	o.tail = append(o.tail, data...)
	excess := boundary(o.tail, max(len(o.tail)-tailBytes, 0))
	o.tail = o.tail[excess:]
	o.leftOut += excess
}

func (o *output) close() {
	if o.leftOut > 0 {
		o.unsent = fmt.Appendf(o.unsent, "\n[duely: log cut, %d bytes left out]\n", o.leftOut)
	}
	o.unsent, o.tail, o.closed = append(o.unsent, o.tail...), nil, true
}

func (o *output) hasNews() bool {
	if o.closed {
		return !o.ended && (len(o.unsent) > 0 || o.sequence > 0)
	}
	return len(o.unsent) > 0 || o.tailIsNews
}

// take gives the next piece. An empty one tells readers that the rest is being held back.
func (o *output) take(token string) *pb.Log {
	size := boundary(o.unsent, pieceBytes)
	piece := &pb.Log{Token: token, Sequence: o.sequence, Data: bytes.Clone(o.unsent[:size])}
	o.unsent = o.unsent[size:]
	o.sequence++
	o.tailIsNews = o.tailIsNews && size > 0
	o.ended = o.closed && len(o.unsent) == 0
	piece.Last = o.ended
	return piece
}

// boundary gives the length of the longest start of data, within limit, that ends between characters.
func boundary(data []byte, limit int) int {
	if limit >= len(data) {
		return len(data)
	}
	for limit > 0 && !utf8.RuneStart(data[limit]) {
		limit--
	}
	return limit
}
