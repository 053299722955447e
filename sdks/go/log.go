package duely

import (
	"context"
	"log/slog"
	"slices"
	"strings"

	"duely.invalid/duely/internal/attempt"
)

// Logger returns a logger that writes to the attempt's log, which `duely logs` shows. It takes
// debug records only if the worker's own logger does. Outside a handler, it is [slog.Default].
func Logger(ctx context.Context) *slog.Logger {
	a := attempt.From(ctx)
	if a == nil {
		return slog.Default()
	}
	return slog.New(attemptHandler{attempt: a})
}

// NewLogHandler wraps a program's own handler, so that a record that is logged with a handler's
// context, as by [slog.InfoContext], goes to the attempt's log too. next gets such a record with
// the attributes job, run and task, and with its secrets not masked.
func NewLogHandler(next slog.Handler) slog.Handler { return teeHandler{next: next} }

// attemptHandler writes a record as its level, its message, and then its attributes.
type attemptHandler struct {
	attempt *attempt.Attempt
	// derive holds the calls of WithAttrs and WithGroup.
	derive []func(slog.Handler) slog.Handler
}

func (h attemptHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo || h.attempt.Logger.Enabled(ctx, level)
}

func (h attemptHandler) Handle(ctx context.Context, record slog.Record) error {
	line := record.Level.String() + " " + record.Message
	if record.NumAttrs() > 0 || len(h.derive) > 0 {
		var out strings.Builder
		var text slog.Handler = slog.NewTextHandler(&out, nil)
		for _, derive := range h.derive {
			text = derive(text)
		}
		bare := slog.Record{}
		record.Attrs(func(attr slog.Attr) bool {
			bare.AddAttrs(attr)
			return true
		})
		if err := text.Handle(ctx, bare); err != nil {
			return err
		}
		line += strings.TrimSuffix(strings.TrimPrefix(out.String(), `level=INFO msg=""`), "\n")
	}
	h.attempt.Log(line + "\n")
	return nil
}

func (h attemptHandler) with(derive func(slog.Handler) slog.Handler) attemptHandler {
	return attemptHandler{h.attempt, append(slices.Clip(h.derive), derive)}
}

func (h attemptHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return h.with(func(text slog.Handler) slog.Handler { return text.WithAttrs(attrs) })
}

func (h attemptHandler) WithGroup(name string) slog.Handler {
	return h.with(func(text slog.Handler) slog.Handler { return text.WithGroup(name) })
}

type teeHandler struct {
	next slog.Handler
	// own lacks its attempt, which comes with each record.
	own attemptHandler
}

func (h teeHandler) Enabled(ctx context.Context, level slog.Level) bool {
	return level >= slog.LevelInfo && attempt.From(ctx) != nil || h.next.Enabled(ctx, level)
}

func (h teeHandler) Handle(ctx context.Context, record slog.Record) error {
	if a := attempt.From(ctx); a != nil {
		if err := (attemptHandler{a, h.own.derive}).Handle(ctx, record); err != nil {
			return err
		}
		record = record.Clone()
		record.Add("job", a.Start.Job, "run", a.Start.RunId, "task", a.Start.Task)
	}
	if !h.next.Enabled(ctx, record.Level) {
		return nil
	}
	return h.next.Handle(ctx, record)
}

func (h teeHandler) WithAttrs(attrs []slog.Attr) slog.Handler {
	return teeHandler{h.next.WithAttrs(attrs), h.own.WithAttrs(attrs).(attemptHandler)}
}

func (h teeHandler) WithGroup(name string) slog.Handler {
	return teeHandler{h.next.WithGroup(name), h.own.WithGroup(name).(attemptHandler)}
}
