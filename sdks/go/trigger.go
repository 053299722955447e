package duely

import "time"

// Trigger says which events start a job. It has one of its first four fields. The event's data is
// the run's input.
type Trigger struct {
	// Event is the name of the events, as in [Client.Emit].
	Event string `job:"event"`
	// Job is the job whose successes are the events.
	Job     string  `job:"job"`
	Webhook Webhook `job:"webhook"`
	// KafkaTopic must be one that an admin has allowed the namespace to read.
	KafkaTopic string `job:"kafka.topic"`

	// If and the values of Params are CEL over `event`. Nothing starts if If is false.
	If     string            `job:"if"`
	Params map[string]string `job:"params"`

	// It has at most one of these.
	Debounce Debounce   `job:"debounce"`
	Batch    EventBatch `job:"batch"`
}

// Webhook makes each signed call of the job's URL an event.
type Webhook struct {
	// Scheme is "github" or "standard".
	Scheme string `job:"scheme"`
	// Secret is the name of a secret that the masters have.
	Secret string `job:"secret"`
}

// Debounce makes one run of a burst of events, with the last one's data.
type Debounce struct {
	// Key is a template over the run's parameters. With none, all events share a key.
	Key string `job:"key"`
	// The run is due once its key has had no event for Quiet, or Max after the first.
	Quiet time.Duration `job:"quiet"`
	Max   time.Duration `job:"max"`
}

// EventBatch makes one run of several events, with the list of their data.
type EventBatch struct {
	// Key is as in [Debounce].
	Key string `job:"key"`
	// The run is due once it has Size events, or Wait after the first.
	Size int           `job:"size"`
	Wait time.Duration `job:"wait"`
}

// Need holds a run until a matching run of another job has succeeded.
type Need struct {
	Job string `job:"job"`
	// Same is what the two runs share: "instant", "hour", "day", which is the default, or a
	// parameter as "{name}".
	Same string `job:"same"`
}
