package duely

import (
	"bytes"
	"context"
	"fmt"
	"iter"
	"sync"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

const (
	chunkItems = 2000
	chunkBytes = 256 << 10
)

// SplitFunc lists a map job's items, by calling emit for each. It should return emit's error.
type SplitFunc[In, Item any] = func(ctx context.Context, in In, emit func(Item) error) error

// ReduceFunc combines the outcomes of a map job's items, which come in the items' order. An error
// in the sequence is its last element, and says that the rest cannot be read.
type ReduceFunc[Item, Result, Out any] = func(ctx context.Context, outcomes iter.Seq2[Outcome[Item, Result], error]) (Out, error)

// Outcome is what became of one item of a map job.
type Outcome[Item, Result any] struct {
	Item Item `json:"item"`
	// State is [Succeeded], or how else the item's task ended.
	State  State  `json:"state"`
	Result Result `json:"result"`
}

// MapSummary is the result of a map job that has no reduce.
type MapSummary struct {
	Items  int `json:"items"`
	Failed int `json:"failed"`
}

// Mapper works on a map job's items. [Each] and [Batch] make one.
type Mapper[Item, Result any] struct {
	fn      any
	handler attempt.Handler
}

// Each maps one item at a time. In a batch, the first error fails all of its items.
func Each[Item, Result any](fn func(context.Context, Item) (Result, error)) Mapper[Item, Result] {
	if fn == nil {
		return Mapper[Item, Result]{}
	}
	mapper := Batch(func(ctx context.Context, items []Item) (results []Result, err error) {
		results = make([]Result, len(items))
		for i := 0; i < len(items) && err == nil; i++ {
			if err = context.Cause(ctx); err == nil {
				results[i], err = fn(ctx, items[i])
			}
		}
		return results, err
	})
	mapper.fn = fn
	return mapper
}

// Batch maps up to [Spec.Batch] items at a time. fn returns one result for each item, or nil.
func Batch[Item, Result any](fn func(context.Context, []Item) ([]Result, error)) Mapper[Item, Result] {
	if fn == nil {
		return Mapper[Item, Result]{}
	}
	return Mapper[Item, Result]{fn, func(ctx context.Context, a *attempt.Attempt) (string, error) {
		text, batched := a.Input, a.Start.GetItems().GetBatched()
		if !batched {
			text = "[" + text + "]"
		}
		items, err := readInput[[]Item](text)
		if err != nil {
			return "", err
		}
		results, err := fn(ctx, items)
		switch {
		case err != nil || results == nil:
			return "", err
		case len(results) != len(items):
			return "", fmt.Errorf("the batch has %d items, but %d results", len(items), len(results))
		case !batched:
			return attempt.Encode("the result", results[0])
		}
		// As []any, so that a []byte is an array too.
		list := make([]any, len(results))
		for i, result := range results {
			list[i] = result
		}
		return attempt.Encode("the result", list)
	}}
}

// Phases holds the functions of a map job. [Map] and [MapReduce] make it.
type Phases[In, Out any] struct {
	mode     Mode
	mapper   any
	complete bool
	handlers attempt.Handlers
}

// Map makes a job that lists items, and then has a task for each item or batch.
func Map[In, Item, Result any](split SplitFunc[In, Item], mapper Mapper[Item, Result]) Phases[In, MapSummary] {
	return Phases[In, MapSummary]{ModeMap, mapper.fn, split != nil && mapper.handler != nil, attempt.Handlers{
		pb.Phase_PHASE_SPLIT: eraseSplit(split),
		pb.Phase_PHASE_MAP:   mapper.handler,
	}}
}

// MapReduce is like [Map], with a last task that makes the run's result.
func MapReduce[In, Item, Result, Out any](split SplitFunc[In, Item], mapper Mapper[Item, Result], reduce ReduceFunc[Item, Result, Out]) Phases[In, Out] {
	phases := Map(split, mapper)
	phases.handlers[pb.Phase_PHASE_REDUCE] = func(ctx context.Context, a *attempt.Attempt) (string, error) {
		var unread error
		out, err := reduce(ctx, outcomes[Item, Result](a, &unread))
		if err != nil {
			return "", err
		}
		if unread != nil {
			// A result from some of the outcomes must not pass for one from all.
			return "", unread
		}
		return attempt.Encode("the result", out)
	}
	return Phases[In, Out]{ModeMapReduce, phases.mapper, phases.complete && reduce != nil, phases.handlers}
}

// DeclareMap is [Declare] for a map job.
func DeclareMap[In, Out any](app *App, job Job[In, Out], phases Phases[In, Out], spec Spec) Job[In, Out] {
	name, source := string(job), sourceOf(phases.mapper)
	if app.register(name, source, phases.complete, phases.handlers) {
		if spec.Mode != "" && spec.Mode != phases.mode {
			app.mistake(name, source, "mode: its functions make it %s, not %s", phases.mode, spec.Mode)
		}
		spec.Mode = phases.mode
		app.declare(name, source, spec, "run", map[string]any{"handler": name})
	}
	return job
}

// HandleMap is [Handle] for a map job.
func HandleMap[In, Out any](app *App, name Job[In, Out], phases Phases[In, Out]) Job[In, Out] {
	app.register(string(name), sourceOf(phases.mapper), phases.complete, phases.handlers)
	return name
}

func eraseSplit[In, Item any](split SplitFunc[In, Item]) attempt.Handler {
	return func(ctx context.Context, a *attempt.Attempt) (string, error) {
		in, err := readInput[In](a.Input)
		if err != nil {
			return "", err
		}
		chunks := &chunker{attempt: a}
		if err := split(ctx, in, func(item Item) error { return chunks.add(item) }); err != nil {
			return "", err
		}
		chunks.mu.Lock()
		defer chunks.mu.Unlock()
		chunks.flush()
		return "", chunks.err
	}
}

// A chunker gathers a split's items. Its first error stays, so that no item is dropped in silence.
type chunker struct {
	attempt *attempt.Attempt
	mu      sync.Mutex
	items   []string
	size    int
	err     error
}

func (c *chunker) add(item any) error {
	c.attempt.Host.Touch()
	text, err := encodeSmall(c.attempt, "an item", item)
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.err == nil {
		c.err = err
	}
	if len(c.items) == chunkItems || c.size+len(text) > chunkBytes {
		c.flush()
	}
	if c.err == nil {
		c.items, c.size = append(c.items, text), c.size+len(text)
	}
	return c.err
}

func (c *chunker) flush() {
	if c.err == nil && len(c.items) > 0 {
		c.err = c.attempt.SendItems(c.items)
		c.items, c.size = nil, 0
	}
}

// outcomes also leaves an error that it gives in unread.
func outcomes[Item, Result any](a *attempt.Attempt, unread *error) iter.Seq2[Outcome[Item, Result], error] {
	return func(yield func(Outcome[Item, Result], error) bool) {
		var rest []byte
		var bad error
		wanted := true
		give := func(line []byte) {
			a.Host.Touch()
			var outcome Outcome[Item, Result]
			if err := attempt.Decode(string(line), &outcome); err != nil {
				bad = fault.Permanentf("cannot read an item's outcome: %w", err)
			} else {
				wanted = yield(outcome, nil)
			}
		}
		err := a.Host.ReadOutcomes(a.Stopped, func(block []byte) bool {
			for rest = append(rest, block...); wanted && bad == nil; {
				line, after, whole := bytes.Cut(rest, []byte("\n"))
				if !whole {
					return true
				}
				rest = after
				give(line)
			}
			return false
		})
		if err == nil && wanted && bad == nil && len(rest) > 0 {
			give(rest)
		}
		if err == nil {
			err = bad
		}
		if err != nil && wanted {
			*unread = err
			yield(Outcome[Item, Result]{}, err)
		}
	}
}
