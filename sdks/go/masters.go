package duely

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/metadata"
	"google.golang.org/grpc/peer"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/reflect/protoreflect"
	"google.golang.org/protobuf/types/descriptorpb"

	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/endpoint"
)

const (
	// firstContact is long enough for a master that was started a moment ago, and short enough for
	// a wrong address.
	firstContact = 2 * time.Second
	// answerWait limits one try, against a master that answers pings and nothing else.
	answerWait = 3 * time.Minute
)

// masters is a gRPC connection that keeps to one master until it fails, and then takes the next.
type masters struct {
	endpoint     *endpoint.Endpoint
	patience     time.Duration
	chosen       atomic.Int64
	everAnswered atomic.Bool
}

func (m *masters) NewStream(context.Context, *grpc.StreamDesc, string, ...grpc.CallOption) (grpc.ClientStream, error) {
	return nil, errors.ErrUnsupported
}

func (m *masters) Invoke(ctx context.Context, method string, request, reply any, opts ...grpc.CallOption) error {
	count := len(m.endpoint.Addresses)
	var failingSince time.Time
	for failures := 1; ; failures++ {
		index := int(m.chosen.Load())
		again, err := m.try(ctx, m.endpoint.Addresses[index], method, request, reply, opts)
		if again || errors.Is(err, ErrUncertain) {
			m.chosen.Store(int64((index + 1) % count))
		}
		if !again {
			return err
		}
		if failures == 1 {
			failingSince = time.Now()
		}
		if failures < count {
			continue
		}
		patience := m.patience
		if !m.everAnswered.Load() {
			patience = min(patience, firstContact)
		}
		if time.Since(failingSince) >= patience {
			return err
		}
		select {
		case <-ctx.Done():
			return fmt.Errorf("%w: %w", ctx.Err(), err)
		case <-time.After(min(time.Duration(failures)*20*time.Millisecond, 250*time.Millisecond)):
		}
	}
}

// try also says whether the request may be sent again.
func (m *masters) try(ctx context.Context, address endpoint.Address, method string, request, reply any, opts []grpc.CallOption) (again bool, err error) {
	conn, err := m.endpoint.Shared(address)
	if err != nil {
		return false, err
	}
	limited, cancel := context.WithTimeout(ctx, answerWait)
	defer cancel()
	var reached peer.Peer
	var trailer metadata.MD
	err = conn.Invoke(limited, method, request, reply, append(slices.Clip(opts), grpc.Peer(&reached), grpc.Trailer(&trailer))...)
	// gRPC names the peer once it has sent anything. A status without trailers is its own, for a
	// broken connection or a proxy's error page.
	failure, sent, answered := status.Convert(err), reached.Addr != nil, len(trailer) > 0
	if err == nil || answered {
		m.everAnswered.Store(true)
	}
	code := failure.Code()
	lost := code == codes.Unknown || code == codes.DeadlineExceeded || code == codes.Canceled ||
		!answered && (code == codes.Unavailable || code == codes.Internal && !strings.Contains(failure.Message(), "marshal"))
	uncertain := sent && lost && !isRepeatable(method, request)
	switch {
	case err == nil:
		return false, nil
	case lost && ctx.Err() != nil && uncertain:
		return false, fmt.Errorf("%w: %w", ErrUncertain, ctx.Err())
	case lost && ctx.Err() != nil:
		return false, ctx.Err()
	case uncertain:
		return false, fmt.Errorf("%w: %s", ErrUncertain, failure.Message())
	case lost:
		return true, fmt.Errorf("%w at %s: %s", ErrUnreachable, m.endpoint, failure.Message())
	}
	return code == codes.Unavailable, refusal(failure)
}

// isRepeatable says whether a request has the same effect twice as once.
func isRepeatable(method string, request any) bool {
	switch request := request.(type) {
	case *duelypb.SubmitRequest:
		return !slices.ContainsFunc(request.Runs, func(run *duelypb.Submission) bool { return run.GetKey() == "" })
	case *duelypb.SendSignalRequest:
		return request.GetSignal().GetId() != ""
	case *duelypb.EmitRequest:
		return request.GetEvent().GetId() != ""
	}
	name := protoreflect.Name(method[strings.LastIndexByte(method, '/')+1:])
	described := duelypb.File_duely_v1_api_proto.Services().ByName("Scheduler").Methods().ByName(name)
	options, _ := described.Options().(*descriptorpb.MethodOptions)
	return options.GetIdempotencyLevel() != descriptorpb.MethodOptions_IDEMPOTENCY_UNKNOWN
}
