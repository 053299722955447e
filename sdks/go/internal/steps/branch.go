package steps

import "context"

// A branch is the handler's own goroutine, or one that [Journal.Fork] accounts for. Any other
// goroutine counts as the branch whose context it uses.
type branch struct {
	parent   *branch
	calls    int
	children int
	// uncaught lists the steps whose errors the branch has been given since it last began a step.
	// Each branch has its own, so that a sibling's progress does not make an error count as caught.
	uncaught []string
	// ended gathers the same from its children, until the last of them has ended.
	ended []string
}

type (
	branchKey struct{}
	insideKey struct{}
)

func (j *Journal) branchOf(ctx context.Context) *branch {
	if found, ok := ctx.Value(branchKey{}).(*branch); ok {
		return found
	}
	return j.root
}

// Fork gives the contexts of count new branches, which the caller then waits for. Each must end
// with [Journal.Join].
func (j *Journal) Fork(ctx context.Context, count int) []context.Context {
	j.mu.Lock()
	defer j.mu.Unlock()
	parent := j.branchOf(ctx)
	contexts := make([]context.Context, count)
	for i := range contexts {
		child := &branch{parent: parent}
		j.branches[child] = true
		contexts[i] = context.WithValue(ctx, branchKey{}, child)
	}
	parent.children += count
	j.trackIdleness()
	return contexts
}

// Join ends the branch of a context from [Journal.Fork].
func (j *Journal) Join(ctx context.Context) {
	j.mu.Lock()
	defer j.mu.Unlock()
	child := j.branchOf(ctx)
	delete(j.branches, child)
	parent := child.parent
	parent.children--
	parent.ended = append(parent.ended, child.uncaught...)
	if parent.children == 0 {
		parent.uncaught, parent.ended = append(parent.uncaught, parent.ended...), nil
	}
	j.trackIdleness()
}

// Inside gives the context for the function of a step.
func Inside(ctx context.Context, step string) context.Context {
	return context.WithValue(ctx, insideKey{}, step)
}

// Enclosing names the step whose function has this context.
func Enclosing(ctx context.Context) (string, bool) {
	step, ok := ctx.Value(insideKey{}).(string)
	return step, ok
}
