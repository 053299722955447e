package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"duely.invalid/duely/internal/endpoint"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	chunksKept = 32
	readPause  = 200 * time.Millisecond
	maxErrors  = 10
	// A piece of a value may have up to 1 MiB.
	valuePieceBytes = 256 << 10
)

// reads makes the calls for what is too large for the stream, on a connection of their own.
type reads struct {
	endpoint *endpoint.Endpoint

	mu sync.Mutex
	// address is that of the master that last welcomed the worker.
	address endpoint.Address
	// chunks holds recent items of map jobs, the oldest first.
	chunks []chunk
}

type chunk struct {
	list  uint64
	items *pb.Items
}

func (r *reads) use(address endpoint.Address) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.address = address
}

// retry makes a call until it succeeds. An error that is no gRPC status is final.
func (r *reads) retry(ctx context.Context, call func(context.Context, pb.GatewayClient) error) error {
	for errs := 0; ; {
		err := r.try(ctx, call)
		if err == nil {
			return nil
		}
		failure, ok := status.FromError(err)
		switch failure.Code() {
		case codes.Unavailable, codes.Unknown, codes.Canceled, codes.Internal, codes.DeadlineExceeded:
		default:
			errs++
		}
		if !ok {
			return err
		}
		if errs >= maxErrors {
			return errors.New(failure.Message())
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case <-time.After(readPause):
		}
	}
}

func (r *reads) try(ctx context.Context, call func(context.Context, pb.GatewayClient) error) error {
	r.mu.Lock()
	address := r.address
	r.mu.Unlock()
	conn, err := r.endpoint.Shared(address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	return call(ctx, pb.NewGatewayClient(conn))
}

// each gives a stream's messages to take, until that returns false.
func each[T any](stream grpc.ServerStreamingClient[T], err error, take func(*T) bool) error {
	for err == nil {
		var message *T
		if message, err = stream.Recv(); err == nil && !take(message) {
			return nil
		}
	}
	if err == io.EOF {
		return nil
	}
	return err
}

func cannotRead(what string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("cannot read %s: %w", what, err)
}

// items gives a map task's item, or the array of its batch.
func (r *reads) items(ctx context.Context, start *pb.Start) (string, error) {
	wanted := start.GetItems()
	count := int(wanted.GetCount())
	var items []string
	add := func(from *pb.Items) {
		if skip := int(wanted.GetFirst()) + len(items) - int(from.First); skip >= 0 && skip < len(from.Items) {
			items = append(items, from.Items[skip:min(skip+count-len(items), len(from.Items))]...)
		}
	}
	for _, known := range r.recall(wanted.GetList()) {
		add(known)
	}
	if len(items) < count {
		err := r.retry(ctx, func(ctx context.Context, gateway pb.GatewayClient) error {
			stream, err := gateway.ReadItems(ctx, &pb.ReadItemsRequest{Token: start.Token, Range: wanted})
			return each(stream, err, func(read *pb.Items) bool {
				r.remember(chunk{wanted.GetList(), read})
				add(read)
				return true
			})
		})
		if err != nil {
			return "", cannotRead("the task's items", err)
		}
	}
	if len(items) < count {
		return "", fmt.Errorf("the server gave %d of the task's %d items", len(items), count)
	}
	if wanted.GetBatched() {
		return "[" + strings.Join(items, ",") + "]", nil
	}
	return strings.Join(items, ""), nil
}

func (r *reads) recall(list uint64) []*pb.Items {
	r.mu.Lock()
	defer r.mu.Unlock()
	var found []*pb.Items
	for _, kept := range r.chunks {
		if kept.list == list {
			found = append(found, kept.items)
		}
	}
	slices.SortFunc(found, func(a, b *pb.Items) int { return cmp.Compare(a.First, b.First) })
	return found
}

func (r *reads) remember(read chunk) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.chunks = slices.DeleteFunc(r.chunks, func(kept chunk) bool {
		return kept.list == read.list && kept.items.First == read.items.First
	})
	if r.chunks = append(r.chunks, read); len(r.chunks) > chunksKept {
		r.chunks = slices.Delete(r.chunks, 0, 1)
	}
}

func (r *reads) outcomes(ctx context.Context, token string, yield func([]byte) bool) error {
	given := 0
	return cannotRead("the items' outcomes", r.retry(ctx, func(ctx context.Context, gateway pb.GatewayClient) error {
		seen := 0
		stream, err := gateway.ReadOutcomes(ctx, &pb.ReadOutcomesRequest{Token: token})
		return each(stream, err, func(lines *pb.Lines) bool {
			fresh := lines.Data[min(given-seen, len(lines.Data)):]
			seen += len(lines.Data)
			given += len(fresh)
			return yield(fresh)
		})
	}))
}

func (r *reads) steps(ctx context.Context, token string, take func(*pb.StepRecord)) error {
	return cannotRead("the task's steps", r.retry(ctx, func(ctx context.Context, gateway pb.GatewayClient) error {
		stream, err := gateway.ReadSteps(ctx, &pb.ReadStepsRequest{Token: token})
		return each(stream, err, func(records *pb.StepRecords) bool {
			for _, record := range records.Steps {
				take(record)
			}
			return true
		})
	}))
}

func (r *reads) value(ctx context.Context, token, reference string) (string, error) {
	var text strings.Builder
	err := r.retry(ctx, func(ctx context.Context, gateway pb.GatewayClient) error {
		text.Reset()
		stream, err := gateway.ReadValue(ctx, &pb.ReadValueRequest{Token: token, Reference: reference})
		return each(stream, err, func(lines *pb.Lines) bool {
			text.Write(lines.Data)
			return true
		})
	})
	return text.String(), cannotRead("a large value", err)
}

func (r *reads) writeValue(ctx context.Context, token, text string) (reference string, err error) {
	err = r.retry(ctx, func(ctx context.Context, gateway pb.GatewayClient) error {
		stream, err := gateway.WriteValue(ctx)
		if err != nil {
			return err
		}
		first := token
		for data := range slices.Chunk([]byte(text), valuePieceBytes) {
			if stream.Send(&pb.ValuePiece{Token: first, Data: data}) != nil {
				break // CloseAndRecv says why.
			}
			first = ""
		}
		written, err := stream.CloseAndRecv()
		reference = written.GetReference()
		switch failure := status.Convert(err); failure.Code() {
		case codes.InvalidArgument:
			return fault.Permanentf("%s", failure.Message())
		case codes.FailedPrecondition:
			return errors.New(failure.Message())
		}
		return err
	})
	return reference, err
}
