package duely

import (
	"errors"
	"fmt"
	"log/slog"
	"os"
	"regexp"
	"strconv"
	"strings"
	"time"

	"duely.invalid/duely/internal/endpoint"
)

// Config says how to reach the masters. Its zero value is for a server on this machine.
type Config struct {
	// Servers lists masters as HOST:PORT, with https:// before it for TLS. The default is
	// 127.0.0.1:7420.
	Servers []string
	Token   string
	// TokenFile holds the token, if Token is empty. It is read again for each call.
	TokenFile string
	// User names who submits and approves, on a server that asks for no token.
	User string
	// Namespace defaults to "default".
	Namespace string
	// TLSCA is a PEM file of the authorities to trust in place of the system's. It turns TLS on.
	TLSCA string
	// TLSName is the name that the masters' certificates must have, if not that of their address.
	TLSName string
	// Patience is for how long a client tries a request again while there is no leader, or no master
	// answers. The default is 30 s. A client that has never had an answer gives up after 2 s.
	Patience time.Duration
}

// WorkerConfig holds a worker's settings, which docs/workers.md explains. A zero field has its default.
type WorkerConfig struct {
	Config
	// Queue defaults to "default".
	Queue string
	// Name defaults to the host's name and the process id.
	Name string
	// Slots is how many attempts run at once; the default is 64. FastSlots of them are kept for the
	// fast lane.
	Slots, FastSlots int
	// HandlerSlots caps how many attempts of some handlers run at once, as in "encode=2,resize=8".
	HandlerSlots string
	Labels       map[string]string
	// Secrets names the environment variables that hold secrets. SecretsDir has a file for each
	// further one.
	Secrets    []string
	SecretsDir string
	// DrainTimeout is for how long attempts may go on once the worker drains. The default is 20 s,
	// and a negative one means no time.
	DrainTimeout time.Duration
	// KillGrace is how long a handler has to return once its attempt is stopped; 2 s later the worker
	// goes on without it. The default is 3 s, and a negative one means no time.
	KillGrace time.Duration
	// Listen is an address on which to serve /healthz and /readyz. The default is none.
	Listen string
	// Logger takes the worker's own log. The default is [slog.Default].
	Logger *slog.Logger
}

// ConfigFromEnv reads DUELY_SERVER, DUELY_TOKEN_FILE or else DUELY_TOKEN, DUELY_NAMESPACE,
// DUELY_TLS_CA and DUELY_TLS_NAME.
func ConfigFromEnv() Config {
	token, tokenFile := os.Getenv("DUELY_TOKEN"), os.Getenv("DUELY_TOKEN_FILE")
	if tokenFile != "" {
		token = ""
	}
	return Config{
		Servers:   envList("DUELY_SERVER"),
		Token:     token,
		TokenFile: tokenFile,
		Namespace: os.Getenv("DUELY_NAMESPACE"),
		TLSCA:     os.Getenv("DUELY_TLS_CA"),
		TLSName:   os.Getenv("DUELY_TLS_NAME"),
	}
}

// WorkerConfigFromEnv reads the variables of [ConfigFromEnv], and DUELY_QUEUE, DUELY_NAME,
// DUELY_SLOTS, DUELY_FAST_SLOTS, DUELY_HANDLER_SLOTS, DUELY_LABEL, DUELY_SECRET, DUELY_SECRETS_DIR,
// DUELY_DRAIN_TIMEOUT, DUELY_KILL_GRACE and DUELY_LISTEN.
func WorkerConfigFromEnv() (WorkerConfig, error) {
	config := WorkerConfig{
		Config:       ConfigFromEnv(),
		Queue:        os.Getenv("DUELY_QUEUE"),
		Name:         os.Getenv("DUELY_NAME"),
		HandlerSlots: os.Getenv("DUELY_HANDLER_SLOTS"),
		Labels:       map[string]string{},
		Secrets:      envList("DUELY_SECRET"),
		SecretsDir:   os.Getenv("DUELY_SECRETS_DIR"),
		Listen:       os.Getenv("DUELY_LISTEN"),
	}
	errs := []error{
		envCount("DUELY_SLOTS", 1, &config.Slots),
		envCount("DUELY_FAST_SLOTS", 0, &config.FastSlots),
		envDuration("DUELY_DRAIN_TIMEOUT", &config.DrainTimeout),
		envDuration("DUELY_KILL_GRACE", &config.KillGrace),
	}
	for _, label := range envList("DUELY_LABEL") {
		key, value, ok := strings.Cut(label, "=")
		if !ok || key == "" {
			errs = append(errs, fmt.Errorf("DUELY_LABEL: expected KEY=VALUE, not %q", label))
		}
		config.Labels[key] = value
	}
	return config, errors.Join(errs...)
}

func (c Config) endpoint() (*endpoint.Endpoint, error) {
	return endpoint.New(c.Servers, c.Token, c.TokenFile, c.User, c.TLSCA, c.TLSName)
}

func envList(name string) []string {
	var list []string
	for part := range strings.SplitSeq(os.Getenv(name), ",") {
		if part = strings.TrimSpace(part); part != "" {
			list = append(list, part)
		}
	}
	return list
}

func envCount(name string, least int, target *int) error {
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	count, err := strconv.Atoi(text)
	if err != nil || count < least {
		return fmt.Errorf("%s: expected a whole number of at least %d, not %q", name, least, text)
	}
	*target = count
	return nil
}

// Unlike Go's, Duely's durations have days and weeks.
var daysAndWeeks = regexp.MustCompile(`[0-9.]+[dw]`)

func envDuration(name string, target *time.Duration) error {
	text := os.Getenv(name)
	if text == "" {
		return nil
	}
	duration, err := time.ParseDuration(daysAndWeeks.ReplaceAllStringFunc(text, func(part string) string {
		count, err := strconv.ParseFloat(part[:len(part)-1], 64)
		if err != nil {
			return part
		}
		if strings.HasSuffix(part, "w") {
			count *= 7
		}
		return strconv.FormatFloat(24*count, 'f', -1, 64) + "h"
	}))
	if err != nil || duration < 0 {
		return fmt.Errorf("%s: expected a duration such as 20s or 1h30m, not %q", name, text)
	}
	if *target = duration; duration == 0 {
		*target = -1
	}
	return nil
}
