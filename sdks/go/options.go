package duely

import "time"

type options struct {
	retry       *Retry
	timeoutUs   *int64
	key         string
	params      map[string]string
	at          *time.Time
	delay       *time.Duration
	traceparent string
	signalID    string
	eventID     string
	tags        map[string]string
	priority    *int32
}

// An option is of every kind. The type that its constructor returns says where it may be used.
type option func(*options)

func (o option) apply(to *options) { o(to) }
func (option) forStep()            {}
func (option) forWait()            {}
func (option) forChild()           {}
func (option) forSubmit()          {}
func (option) forSignal()          {}
func (option) forEmit()            {}

type applier interface{ apply(*options) }

func gather[O applier](list []O) *options {
	gathered := &options{}
	for _, o := range list {
		o.apply(gathered)
	}
	return gathered
}

// StepOption is an option of [Step] and [Do].
type StepOption interface {
	applier
	forStep()
}

// ChildOption is an option of a child run: a [WaitOption] or a [RunOption].
type ChildOption interface {
	applier
	forChild()
}

// WaitOption is an option of a wait for a signal, an approval or a child run.
type WaitOption interface {
	ChildOption
	forWait()
}

// SubmitOption is an option of a run that a client submits.
type SubmitOption interface {
	applier
	forSubmit()
}

// RunOption is an option of both submitted runs and child runs.
type RunOption interface {
	SubmitOption
	ChildOption
}

// SignalOption is an option of a signal that a client sends.
type SignalOption interface {
	applier
	forSignal()
}

// EmitOption is an option of an event that a client emits.
type EmitOption interface {
	applier
	forEmit()
}

// WithRetry gives a step more than its one try. The handler waits durably in between.
func WithRetry(retry Retry) StepOption { return option(func(o *options) { o.retry = &retry }) }

// WithTimeout ends a wait with [ErrWaitTimeout], and cancels its child run. Unlike a context's
// deadline, it outlasts the attempt, and gives the same answer on every replay.
func WithTimeout(timeout time.Duration) WaitOption {
	return option(func(o *options) { o.timeoutUs = new(max(timeout, 0).Microseconds()) })
}

// WithKey gives a run a key, by which signals can find it. A second submission with the same job and
// key gives the first one's run, so the client can repeat it across a failover.
func WithKey(key string) RunOption { return option(func(o *options) { o.key = key }) }

// WithParams gives a run parameters, over its job's own.
func WithParams(params map[string]string) RunOption {
	return option(func(o *options) { o.params = params })
}

// WithDue makes a run due at a time.
func WithDue(at time.Time) SubmitOption { return option(func(o *options) { o.at = &at }) }

// WithDelay makes a run due this long after the server accepts it.
func WithDelay(delay time.Duration) SubmitOption {
	return option(func(o *options) { o.delay = &delay })
}

// WithTraceparent sets a run's W3C trace context. In a handler, the default is the attempt's.
func WithTraceparent(traceparent string) SubmitOption {
	return option(func(o *options) { o.traceparent = traceparent })
}

// WithTags gives a run tags, by which [Client.Runs] finds it.
func WithTags(tags map[string]string) SubmitOption { return option(func(o *options) { o.tags = tags }) }

// WithPriority gives a run a priority in place of its job's. Higher goes first.
func WithPriority(priority int32) SubmitOption {
	return option(func(o *options) { o.priority = &priority })
}

// WithEventID makes the server drop a second event with the same name and id, so the client can
// repeat it across a failover.
func WithEventID(id string) EmitOption { return option(func(o *options) { o.eventID = id }) }

// WithSignalID makes the run drop a second signal with the same id. The default is a random one.
func WithSignalID(id string) SignalOption { return option(func(o *options) { o.signalID = id }) }
