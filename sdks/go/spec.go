package duely

import (
	"reflect"
	"strconv"
	"strings"
	"time"
)

// Spec has the fields of a job file, which docs/jobs.md describes. A zero field has its default.
// The server checks the values when the worker starts.
type Spec struct {
	Description string `job:"description"`
	// Labels are to find, count and act on jobs and their runs by.
	Labels map[string]string `job:"labels"`
	// RenamedFrom is the job's earlier name. It keeps that job's history and state.
	RenamedFrom string `job:"renamed_from"`
	// PauseAfterFailures pauses the job after so many failed runs in a row.
	PauseAfterFailures int `job:"pause_after_failures"`
	// Paused counts only for a job that is new.
	Paused       bool          `job:"paused"`
	Schedule     Schedule      `job:"schedule"`
	Overlap      Overlap       `job:"overlap"`
	Misfire      Misfire       `job:"misfire"`
	MisfireAfter time.Duration `job:"misfire_after"`

	// Schedules is for several, in place of Schedule.
	Schedules    []Schedule    `job:"schedules"`
	Trigger      Trigger       `job:"trigger"`
	Needs        []Need        `job:"needs"`
	NeedsTimeout time.Duration `job:"needs_timeout"`

	Params         map[string]string `job:"params"`
	RequiredParams []string          `job:"required_params"`
	Secrets        []string          `job:"secrets"`
	Stateful       bool              `job:"stateful"`

	// Mode is set by [DeclareMap].
	Mode Mode `job:"mode"`
	// Shards is for [ModeSharded]. Zero means one for each live worker.
	Shards int `job:"shards"`
	// Batch and MaxFailed are for map jobs: the items of one task, and how many items may fail.
	Batch     int `job:"map.batch"`
	MaxFailed int `job:"map.max_failed"`

	// Queue defaults to the worker's.
	Queue     string    `job:"queue"`
	Lane      Lane      `job:"lane"`
	Priority  int       `job:"priority"`
	Placement Placement `job:"placement"`

	Timeout      time.Duration `job:"timeout"`
	StallTimeout time.Duration `job:"stall_timeout"`
	Expires      time.Duration `job:"expires"`
	Deadline     time.Duration `job:"deadline"`
	Retry        Retry         `job:"retry"`
	LostAfter    time.Duration `job:"lost_after"`

	Lock        string        `job:"lock"`
	LockTimeout time.Duration `job:"lock_timeout"`
	Concurrency int           `job:"concurrency"`
	PerWorker   int           `job:"per_worker"`
	Limit       string        `job:"limit"`
	// Rate is written as "2000/s" or "5/10s".
	Rate string `job:"rate"`
	// These keys are templates, such as "{customer}". Concurrency and Rate then hold for each key by
	// itself, and the keys of Fair take turns.
	ConcurrencyKey string
	RateKey        string
	Fair           string `job:"fair"`

	// For several follow-ups of one kind, use [FollowUps].
	OnSuccess FollowUp `job:"on_success"`
	OnFailure FollowUp `job:"on_failure"`
	OnFinish  FollowUp `job:"on_finish"`
	OnLate    FollowUp `job:"on_late"`

	// Extra holds further fields as a job file writes them, such as those of a newer server.
	Extra map[string]any
}

// Schedule says when a job fires. It has one of its first six fields.
type Schedule struct {
	Cron      string        `job:"cron"`
	Quartz    string        `job:"quartz"`
	Spring    string        `job:"spring"`
	Every     time.Duration `job:"every"`
	AfterLast time.Duration `job:"after_last"`
	At        time.Time     `job:"at"`

	// Timezone is an IANA name. The default is UTC.
	Timezone string        `job:"timezone"`
	Start    time.Time     `job:"start"`
	End      time.Time     `job:"end"`
	Calendar string        `job:"calendar"`
	Jitter   time.Duration `job:"jitter"`

	// Params are those of its runs.
	Params map[string]string `job:"params"`
}

// Retry says what follows a failure of a job's attempt, or of a step.
type Retry struct {
	// Attempts includes the first. The default is 1.
	Attempts int `job:"attempts"`
	// Backoff is the first wait, which then grows up to MaxBackoff. The defaults are 1 s and 5 min.
	Backoff    time.Duration `job:"backoff"`
	MaxBackoff time.Duration `job:"max_backoff"`
	// Lost is how often a task runs again because its worker was lost. The default is 3. It has no
	// meaning for [Step].
	Lost *int `job:"lost"`
}

// Placement says which workers of the queue may run a task. It has at most one field.
type Placement struct {
	Labels map[string]string `job:"labels"`
	Worker string            `job:"worker"`
	Hash   string            `job:"hash"`
	Spread bool              `job:"spread"`
}

// FollowUp is a run of a job, or an HTTP request, that follows the end of a run.
type FollowUp struct {
	Job string `job:"job"`

	URL     string            `job:"http.url"`
	Method  string            `job:"http.method"`
	Headers map[string]string `job:"http.headers"`
	Body    string            `job:"http.body"`
	Async   bool              `job:"http.async"`
	// Retry and Queue are for a request.
	Retry Retry  `job:"retry"`
	Queue string `job:"queue"`

	several []FollowUp
}

// FollowUps gives a value that stands for all of these, in any field that takes a follow-up.
func FollowUps(each ...FollowUp) FollowUp {
	var all []FollowUp
	for _, one := range each {
		if one.several != nil {
			all = append(all, one.several...)
		} else {
			all = append(all, one)
		}
	}
	return FollowUp{several: all}
}

// Approval says who must approve before a run goes on. Its zero value asks for one operator.
type Approval struct {
	// Count is how many different people must approve.
	Count int `job:"count"`
	// Role is the least role that each needs: "operator" or "admin".
	Role string `job:"role"`
	// NotSubmitter keeps whoever submitted the run from approving it.
	NotSubmitter bool `job:"not_submitter"`
	// Description is what approvers are shown.
	Description string `job:"description"`
}

// PipelineStep is a step for [DeclarePipeline]. It has one of Handler, Sleep, WaitFor and Approval.
type PipelineStep struct {
	Name  string   `job:"name"`
	After []string `job:"after"`
	When  When     `job:"when"`
	// If is CEL over `steps`, `input` and `params`. The step is skipped if it is false.
	If string `job:"if"`

	Handler  string        `job:"run.handler"`
	Sleep    time.Duration `job:"sleep"`
	WaitFor  string        `job:"wait_for"`
	Approval *Approval     `job:"approval"`

	Mode      Mode `job:"mode"`
	Shards    int  `job:"shards"`
	Batch     int  `job:"map.batch"`
	MaxFailed int  `job:"map.max_failed"`

	// These replace the job's.
	Queue        string        `job:"queue"`
	Placement    Placement     `job:"placement"`
	Timeout      time.Duration `job:"timeout"`
	StallTimeout time.Duration `job:"stall_timeout"`
	Retry        Retry         `job:"retry"`
	Lock         string        `job:"lock"`
	Limit        string        `job:"limit"`
}

// When says what must have become of the steps in a step's After.
type When string

// The rules for a step's start. The default is WhenSucceeded.
const (
	WhenSucceeded When = "succeeded"
	WhenFailed    When = "failed"
	WhenAlways    When = "always"
)

// Mode says how a run divides into tasks.
type Mode string

// The modes. The default is ModeSingle.
const (
	ModeSingle    Mode = "single"
	ModeSharded   Mode = "sharded"
	ModeBroadcast Mode = "broadcast"
	ModeMap       Mode = "map"
	ModeMapReduce Mode = "map_reduce"
)

// Overlap says what becomes of an instant while an earlier run has not ended.
type Overlap string

// The rules for an overlap. The default is OverlapSkip.
const (
	OverlapSkip    Overlap = "skip"
	OverlapQueue   Overlap = "queue"
	OverlapAllow   Overlap = "allow"
	OverlapReplace Overlap = "replace"
)

// Misfire says which instants run after an outage.
type Misfire string

// The rules for misfires. The default is MisfireOnce.
const (
	MisfireOnce Misfire = "once"
	MisfireSkip Misfire = "skip"
	MisfireAll  Misfire = "all"
)

// Lane says whether a job's tasks go before others.
type Lane string

// The lanes. The default is LaneBatch.
const (
	LaneBatch Lane = "batch"
	LaneFast  Lane = "fast"
)

// fields gives the spec as a job file has it, without Extra.
func (s Spec) fields() map[string]any {
	fields := document(reflect.ValueOf(s)).(map[string]any)
	for name, key := range map[string]string{"concurrency": s.ConcurrencyKey, "rate": s.RateKey} {
		if key == "" {
			continue
		}
		keyed := map[string]any{"key": key}
		if limit, set := fields[name]; set {
			keyed["limit"] = limit
		}
		fields[name] = keyed
	}
	return fields
}

// document gives a value as a job file has it. A struct's fields go by their job tags, in which a
// dot makes a nested object.
func document(value reflect.Value) any {
	if duration, ok := value.Interface().(time.Duration); ok {
		return strconv.FormatFloat(duration.Seconds(), 'f', -1, 64) + "s"
	}
	if followUp, ok := value.Interface().(FollowUp); ok && followUp.several != nil {
		return document(reflect.ValueOf(followUp.several))
	}
	switch {
	case value.Kind() == reflect.Pointer:
		return document(value.Elem())
	case value.Kind() == reflect.Slice:
		list := make([]any, value.Len())
		for i := range list {
			list[i] = document(value.Index(i))
		}
		return list
	case value.Kind() != reflect.Struct || value.Type() == reflect.TypeFor[time.Time]():
		return value.Interface()
	}
	object := map[string]any{}
	for field, member := range value.Fields() {
		name, into := field.Tag.Get("job"), object
		if name == "" || member.IsZero() {
			continue
		}
		if outer, inner, nested := strings.Cut(name, "."); nested {
			if object[outer] == nil {
				object[outer] = map[string]any{}
			}
			name, into = inner, object[outer].(map[string]any)
		}
		into[name] = document(member)
	}
	return object
}
