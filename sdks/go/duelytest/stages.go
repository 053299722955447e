package duelytest

import (
	"cmp"
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"duely.invalid/duely"
	"duely.invalid/duely/duelypb"
	"duely.invalid/duely/internal/attempt"
	pb "duely.invalid/duely/internal/workerpb"
)

type signal struct{ name, data string }

// A run stands in for the server's state of one.
type run struct {
	env      *Env
	id, name string
	job      attempt.Job
	options  Options

	tasks []*task
	// finished counts the first tasks, which have all ended.
	finished int
	steps    []*stepState
	signals  []signal
	canceled bool

	log               strings.Builder
	state, checkpoint string
	report            Report
	// outcomes is the input of a reduce.
	outcomes []byte

	ended  duely.State
	result string
	err    error
}

func (r *run) addTask(name string, phase pb.Phase, input string) *task {
	t := &task{run: r, name: name, phase: phase, input: input, ready: true, steps: map[string]*stepState{}}
	r.tasks = append(r.tasks, t)
	return t
}

func (r *run) waiting() []*stepState {
	var found []*stepState
	for _, s := range r.steps {
		if s.record.State == duelypb.StepState_STEP_STATE_WAITING {
			found = append(found, s)
		}
	}
	return found
}

func (r *run) cancel() {
	if r.ended != "" || r.canceled {
		return
	}
	r.canceled = true
	r.cancelWaits()
	for _, t := range r.tasks {
		// Only a handler that uses steps gets to undo its work.
		t.done = t.done || len(t.steps) == 0
		t.ready, t.reached = !t.done, nil
	}
	r.advance()
}

func (r *run) cancelWaits() {
	for _, s := range r.waiting() {
		s.end(duelypb.StepState_STEP_STATE_CANCELLED, "")
	}
}

// advance opens the next stage or ends the run, once all tasks have ended.
func (r *run) advance() {
	for r.finished < len(r.tasks) && r.tasks[r.finished].done {
		r.finished++
	}
	if r.finished < len(r.tasks) {
		return
	}
	switch last := r.tasks[len(r.tasks)-1]; {
	case r.canceled || r.options.Canceled:
		r.end(duely.Canceled, "", duely.ErrCanceled)
	case last.phase == pb.Phase_PHASE_MAP:
		r.reduce()
	case last.err != nil:
		r.end(duely.Failed, "", last.err)
	case last.phase == pb.Phase_PHASE_SPLIT:
		r.split()
	default:
		r.end(duely.Succeeded, last.result, nil)
	}
}

func (r *run) split() {
	for items := range slices.Chunk(r.report.Items, max(r.job.Batch, 1)) {
		input := items[0]
		if r.job.Batch > 1 {
			input = "[" + strings.Join(items, ",") + "]"
		}
		r.addTask(fmt.Sprint("map-", len(r.tasks)-1), pb.Phase_PHASE_MAP, input).items = items
	}
	if len(r.report.Items) == 0 {
		r.reduce()
	}
}

func (r *run) reduce() {
	failed := 0
	var first error
	for _, t := range r.tasks[1:] {
		state, results := duely.Succeeded, []json.RawMessage{[]byte(cmp.Or(t.result, "null"))}
		if t.err != nil {
			state, failed, first = duely.Failed, failed+len(t.items), cmp.Or(first, t.err)
		}
		if r.job.Batch > 1 {
			// With no result this fails, and leaves each item with none.
			results = make([]json.RawMessage, len(t.items))
			_ = json.Unmarshal([]byte(t.result), &results)
		}
		for i, item := range t.items {
			r.outcomes = fmt.Appendf(r.outcomes, `{"item":%s,"state":%q,"result":%s}`+"\n", item, state, cmp.Or(string(results[i]), "null"))
		}
	}
	switch {
	case failed > r.job.MaxFailed:
		r.end(duely.Failed, "", fmt.Errorf("%d items failed, the first with: %w", failed, first))
	case r.job.Handlers[pb.Phase_PHASE_REDUCE] == nil:
		r.end(duely.Succeeded, fmt.Sprintf(`{"items":%d,"failed":%d}`, len(r.report.Items), failed), nil)
	default:
		r.addTask("reduce", pb.Phase_PHASE_REDUCE, "")
	}
}

func (r *run) end(state duely.State, result string, err error) {
	r.ended, r.result, r.err = state, result, err
	r.cancelWaits()
}
