package worker

import (
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"
	"google.golang.org/protobuf/proto"

	"duely.invalid/duely/internal/endpoint"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	watchInterval   = 100 * time.Millisecond
	maxGreeting     = 2 * time.Second
	maxSilence      = 1200 * time.Millisecond
	secretsInterval = time.Second
	firstBackoff    = 50 * time.Millisecond
	maxBackoff      = time.Second
	afterWelcome    = 200 * time.Millisecond
	repeatComplaint = 30 * time.Second
)

// A stream is one call of Open.
type stream struct {
	worker   *Worker
	address  endpoint.Address
	hello    *pb.Hello
	heard    atomic.Bool
	silence  silence
	mistakes []error
}

// connect keeps a stream open until ctx ends or the worker has said goodbye. It gives an error
// only if the server refuses a worker that it has never welcomed.
func (w *Worker) connect(ctx context.Context) error {
	complaints := map[string]time.Time{}
	backoff := firstBackoff
	for number, turn := 0, 0; ; number++ {
		s := &stream{worker: w, address: w.Endpoint.Addresses[turn%len(w.Endpoint.Addresses)], hello: proto.CloneOf(w.Hello)}
		s.hello.Stream, s.hello.Secrets = uint64(number)+1, w.Secrets.names()
		w.update(func(l *ledger, _ time.Time) { s.hello.Slots = uint32(l.slots) })
		opened := time.Now()
		failure := status.Convert(s.converse(ctx))
		if failure.Code() != codes.Aborted {
			turn++
		}

		why := errors.Join(s.mistakes...)
		switch {
		case failure.Code() == codes.Unimplemented:
			why = errors.New("it takes no direct workers; is it a master of an older release?")
		case why == nil:
			why = errors.New(failure.Message())
		}
		problem := fmt.Errorf("no stream to %s: %w", s.address.Target, why)
		var leaving, welcomed, everWelcomed bool
		w.update(func(l *ledger, _ time.Time) {
			leaving, welcomed, everWelcomed = l.leaving, l.welcomed, w.welcome != nil
			l.disconnect()
			w.problem = problem
		})
		if leaving || ctx.Err() != nil {
			return nil
		}
		if !everWelcomed && isRefusal(failure.Code()) {
			if s.mistakes != nil {
				return why
			}
			return fmt.Errorf("%s refused the worker: %w", s.address.Target, w.Refusal(failure))
		}

		// The worker never gives up, so the same complaint is logged only now and then.
		maps.DeleteFunc(complaints, func(_ string, said time.Time) bool { return welcomed || time.Since(said) > repeatComplaint })
		if _, said := complaints[problem.Error()]; !said {
			complaints[problem.Error()] = time.Now()
			w.Logger.Warn("no stream to a master; trying again", "server", s.address.Target, "error", why)
		}
		if s.heard.Load() && time.Since(opened) >= time.Second {
			backoff = firstBackoff
			continue
		}
		if welcomed {
			backoff = min(backoff, afterWelcome)
		}
		select {
		case <-ctx.Done():
			return nil
		case <-time.After(rand.N(backoff)):
		}
		backoff = min(2*backoff, maxBackoff)
	}
}

func isRefusal(code codes.Code) bool {
	return code == codes.InvalidArgument || code == codes.Unauthenticated || code == codes.PermissionDenied
}

// converse says why the stream ended. Nothing of the stream is left running when it returns.
func (s *stream) converse(ctx context.Context) (err error) {
	conn, err := s.worker.Endpoint.Dial(s.address, grpc.WithContextDialer(s.silence.dial))
	if err != nil {
		return err
	}
	var helpers sync.WaitGroup
	ctx, cancel := context.WithCancelCause(ctx)
	defer func() {
		if ctx.Err() != nil {
			err = context.Cause(ctx)
		}
		cancel(nil)
		helpers.Wait()
		// Closing waits for a dead connection to take its last frame, which must delay nothing.
		go conn.Close()
	}()
	helpers.Go(func() { cancel(s.watch(ctx)) })
	call, err := pb.NewGatewayClient(conn).Open(ctx, grpc.ForceCodecV2(s.silence.codec()))
	if err != nil {
		return err
	}
	s.worker.update(func(l *ledger, now time.Time) {
		l.send(&pb.WorkerMessage{Kind: &pb.WorkerMessage_Hello{Hello: s.hello}})
		l.send(l.heartbeat(now))
	})
	helpers.Go(func() { s.send(ctx, call) })
	for ctx.Err() == nil {
		answer, err := call.Recv()
		if err == io.EOF {
			return errors.New("the master ended the stream")
		}
		if err != nil {
			return err
		}
		s.heard.Store(true)
		s.silence.end()
		s.receive(answer.Messages)
	}
	return context.Cause(ctx)
}

// watch returns when the stream is silent, or its Hello is out of date.
func (s *stream) watch(ctx context.Context) error {
	ticker := time.NewTicker(watchInterval)
	defer ticker.Stop()
	for elapsed := watchInterval; ; elapsed += watchInterval {
		select {
		case <-ctx.Done():
			return nil
		case <-ticker.C:
		}
		patience := maxGreeting
		if s.heard.Load() {
			patience = maxSilence
		}
		if s.silence.add(watchInterval) > patience {
			return fmt.Errorf("nothing came for %v", patience)
		}
		if elapsed%secretsInterval == 0 && !slices.Equal(s.worker.Secrets.names(), s.hello.Secrets) {
			return errors.New("its secrets have changed")
		}
	}
}

// send leaves errors to Recv, which gets the stream's status.
func (s *stream) send(ctx context.Context, call pb.Gateway_OpenClient) {
	for {
		var messages []*pb.WorkerMessage
		var last bool
		s.worker.update(func(l *ledger, now time.Time) { messages, last = l.take(now) })
		if len(messages) > 0 && call.Send(&pb.FromWorker{Messages: messages}) != nil {
			return
		}
		if last {
			_ = call.CloseSend()
			return
		}
		select {
		case <-ctx.Done():
			return
		case <-s.worker.news:
		}
	}
}

func (s *stream) receive(messages []*pb.ServerMessage) {
	w := s.worker
	w.update(func(l *ledger, now time.Time) {
		for _, message := range messages {
			switch kind := message.Kind.(type) {
			case *pb.ServerMessage_Welcome:
				if w.welcome == nil {
					close(w.welcomed)
				}
				w.welcome, w.problem = kind.Welcome, nil
				w.reads.use(s.address)
				w.Logger.Info("the worker is ready", "name", s.hello.Name, "namespace", s.hello.Namespace,
					"queue", s.hello.Queue, "server", s.address.Target)
			case *pb.ServerMessage_Drain:
				w.beginDrain(l, now)
			case *pb.ServerMessage_Warning:
				w.Logger.Warn(kind.Warning)
			case *pb.ServerMessage_DeclarationError:
				s.mistakes = append(s.mistakes, w.Explain(kind.DeclarationError))
			}
			l.receive(message, now)
		}
	})
}
