package duely

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"regexp"
	"runtime"
	"slices"
	"strings"

	"duely.invalid/duely/internal/attempt"
	"duely.invalid/duely/internal/fault"
	pb "duely.invalid/duely/internal/workerpb"
)

// Job is a job's name, with the types of its runs' input and result. A package that both workers
// and clients import can hold it as a constant:
//
//	const Charge duely.Job[Order, Receipt] = "charge"
//
// If In has a method Validate() error, the worker calls it, and an error fails the run for good.
// So does a missing input, unless In is [None] or can be nil.
//
// A sharded job's result is an array, so its clients use Job[In, []Out].
type Job[In, Out any] string

// None is the input of a handler that ignores it, and the result of one that has none.
type None struct{}

// MarshalJSON writes null.
func (None) MarshalJSON() ([]byte, error) { return []byte("null"), nil }

// UnmarshalJSON accepts any value.
func (*None) UnmarshalJSON([]byte) error { return nil }

// App holds an application's handlers and jobs. Fill it from one goroutine, before making a worker.
// Mistakes are gathered, and [NewWorker] returns them.
type App struct {
	// TakeOver replaces jobs of the same names that belong to a file or to another application.
	TakeOver bool

	name     string
	handlers map[string]registered
	jobs     map[string]declared
	mistakes []error
}

type registered struct {
	source   string
	handlers attempt.Handlers
}

type declared struct {
	source string
	json   string
	spec   Spec
}

var validName = regexp.MustCompile(`^[A-Za-z0-9_.-]{1,128}$`)

func init() {
	attempt.Lookup = func(app any, name string) (attempt.Job, error) {
		a := app.(*App)
		spec := a.jobs[name].spec
		job := attempt.Job{Handlers: a.handlers[name].handlers, Params: spec.Params, Batch: spec.Batch, MaxFailed: spec.MaxFailed}
		return job, errors.Join(a.mistakes...)
	}
}

// NewApp makes an application, whose name becomes the owner of the jobs that it declares.
func NewApp(name string) *App {
	return &App{name: name, handlers: map[string]registered{}, jobs: map[string]declared{}}
}

// Declare declares a job that runs fn. A worker applies the job when it starts. job may be an
// untyped constant, which then gets fn's types.
func Declare[In, Out any](app *App, job Job[In, Out], fn func(context.Context, In) (Out, error), spec Spec) Job[In, Out] {
	name, source := string(job), sourceOf(fn)
	if app.register(name, source, fn != nil, attempt.Handlers{pb.Phase_PHASE_MAIN: erase(fn)}) {
		if spec.Mode == ModeMap || spec.Mode == ModeMapReduce {
			app.mistake(name, source, "mode: a map job is declared with DeclareMap")
		}
		app.declare(name, source, spec, "run", map[string]any{"handler": name})
	}
	return job
}

// Handle offers fn as a handler, and declares no job. A job file or a pipeline's step names it as
// `run: {handler: NAME}`.
func Handle[In, Out any](app *App, name Job[In, Out], fn func(context.Context, In) (Out, error)) Job[In, Out] {
	app.register(string(name), sourceOf(fn), fn != nil, attempt.Handlers{pb.Phase_PHASE_MAIN: erase(fn)})
	return name
}

// DeclarePipeline declares a job whose steps run handlers, or wait. A step's input is an object of
// the results of the steps before it.
func DeclarePipeline(app *App, name string, spec Spec, steps ...PipelineStep) {
	app.declare(name, sourceOf(nil), spec, "steps", document(reflect.ValueOf(steps)))
}

func (a *App) mistake(job, source, format string, args ...any) {
	a.mistakes = append(a.mistakes, &DeclarationError{job, source, fmt.Sprintf(format, args...)})
}

func (a *App) register(name, source string, complete bool, handlers attempt.Handlers) bool {
	other, taken := a.handlers[name]
	switch {
	case !validName.MatchString(name):
		a.mistake(name, source, "name: must be 1 to 128 ASCII letters, digits, `-`, `_` and `.`, not %q", name)
	case taken:
		a.mistake(name, source, "name: %s is named %s too", other.source, name)
	case !complete:
		a.mistake(name, source, "a function of %s is nil", name)
	default:
		a.handlers[name] = registered{source, handlers}
		return true
	}
	return false
}

// declare adds a job whose work is in the given field.
func (a *App) declare(name, source string, spec Spec, field string, work any) {
	if other, taken := a.jobs[name]; taken {
		a.mistake(name, source, "name: %s declares %s too", other.source, name)
		return
	}
	fields := spec.fields()
	fields["name"], fields[field] = name, work
	for _, extra := range slices.Sorted(maps.Keys(spec.Extra)) {
		if _, set := fields[extra]; set {
			a.mistake(name, source, "%s: it is set both in Extra and otherwise", extra)
		}
		fields[extra] = spec.Extra[extra]
	}
	text, err := attempt.Encode("Extra", fields)
	if err != nil {
		a.mistake(name, source, "%v", err)
	}
	a.jobs[name] = declared{source, text, spec}
}

func (a *App) declaration() *pb.Declaration {
	if len(a.jobs) == 0 {
		return nil
	}
	declaration := &pb.Declaration{Owner: a.name, TakeOver: a.TakeOver}
	for _, name := range slices.Sorted(maps.Keys(a.jobs)) {
		declaration.Jobs = append(declaration.Jobs, a.jobs[name].json)
	}
	return declaration
}

// explain adds the function that the server's complaint concerns.
func (a *App) explain(complaint *pb.DeclarationError) error {
	source := fmt.Sprintf("the application %q", a.name)
	if job, ok := a.jobs[complaint.Job]; ok {
		source = job.source
	}
	return &DeclarationError{complaint.Job, source, complaint.Message}
}

// sourceOf names fn, and the line that called sourceOf's caller.
func sourceOf(fn any) string {
	_, file, line, _ := runtime.Caller(2)
	value := reflect.ValueOf(fn)
	if fn == nil || value.IsNil() {
		return fmt.Sprintf("%s:%d", file, line)
	}
	name := strings.TrimSuffix(runtime.FuncForPC(value.Pointer()).Name(), "-fm")
	return fmt.Sprintf("%s (%s:%d)", name[strings.LastIndexByte(name, '/')+1:], file, line)
}

func erase[In, Out any](fn func(context.Context, In) (Out, error)) attempt.Handler {
	return func(ctx context.Context, a *attempt.Attempt) (string, error) {
		in, err := readInput[In](a.Input)
		if err != nil {
			return "", err
		}
		out, err := fn(ctx, in)
		if err != nil {
			return "", err
		}
		return attempt.Encode("the result", out)
	}
}

func readInput[In any](text string) (In, error) {
	var in In
	if _, ignored := any(&in).(*None); ignored {
		return in, nil
	}
	if trimmed := strings.TrimSpace(text); text == "" || trimmed == "null" {
		switch reflect.TypeFor[In]().Kind() {
		case reflect.Pointer, reflect.Interface, reflect.Map, reflect.Slice:
			return in, nil
		}
		return in, fault.Permanentf("cannot read the input: there is none, and the handler takes a %T", in)
	}
	err := attempt.Decode(text, &in)
	if err != nil && !json.Valid([]byte(text)) {
		var fresh In
		quoted, _ := json.Marshal(text)
		err = attempt.Decode(string(quoted), &fresh)
		in = fresh
	}
	if err != nil {
		return in, fault.Permanentf("cannot read the input: %w", err)
	}
	for _, candidate := range []any{in, &in} {
		if v, ok := candidate.(interface{ Validate() error }); ok {
			if err := v.Validate(); err != nil {
				return in, fault.Permanentf("the input is not valid: %w", err)
			}
			break
		}
	}
	return in, nil
}
