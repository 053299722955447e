// Package endpoint connects clients and workers to the masters.
package endpoint

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os"
	"strconv"
	"strings"
	"sync"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/backoff"
	"google.golang.org/grpc/credentials"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/keepalive"
)

const (
	defaultPort     = "7420"
	maxMessageBytes = 64 << 20
)

// Address is one master's.
type Address struct {
	// Target is HOST:PORT.
	Target string
	TLS    bool
}

// Endpoint holds the masters' addresses and the credentials, and one shared connection to each.
type Endpoint struct {
	Addresses []Address
	headers   headers
	tokenFile *tokenFile
	tls       *tls.Config

	mu     sync.Mutex
	shared map[Address]*grpc.ClientConn
	closed bool
}

// New checks the settings. It connects to nothing.
func New(servers []string, token, tokenFile, user, caFile, serverName string) (*Endpoint, error) {
	e := &Endpoint{
		headers: headers{},
		tls:     &tls.Config{ServerName: serverName},
		shared:  map[Address]*grpc.ClientConn{},
	}
	token, user = strings.TrimSpace(token), strings.TrimSpace(user)
	for name, value := range map[string]string{"token": token, "user": user} {
		if strings.ContainsFunc(value, func(r rune) bool { return r < ' ' || r > '~' }) {
			return nil, fmt.Errorf("%s: it holds a character that is not printable ASCII", name)
		}
	}
	if token != "" {
		e.headers["authorization"] = "Bearer " + token
	} else if tokenFile != "" {
		var err error
		if e.tokenFile, err = openTokenFile(tokenFile); err != nil {
			return nil, err
		}
	}
	if user != "" {
		e.headers["x-duely-user"] = user
	}
	if caFile != "" {
		pem, err := os.ReadFile(caFile)
		if err != nil {
			return nil, fmt.Errorf("TLS CA: %w", err)
		}
		e.tls.RootCAs = x509.NewCertPool()
		if !e.tls.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("TLS CA: %s holds no PEM certificate", caFile)
		}
	}
	if len(servers) == 0 {
		servers = []string{"127.0.0.1"}
	}
	for _, server := range servers {
		address, err := parse(strings.TrimSpace(server), caFile != "")
		if err != nil {
			return nil, fmt.Errorf("server: the address %q: %w", server, err)
		}
		e.Addresses = append(e.Addresses, address)
	}
	return e, nil
}

func parse(text string, hasCA bool) (Address, error) {
	scheme, rest, found := strings.Cut(text, "://")
	switch {
	case !found:
		scheme, rest = "", text
	case scheme != "http" && scheme != "https":
		return Address{}, errors.New("the scheme must be http or https")
	case scheme == "http" && hasCA:
		return Address{}, errors.New("a CA certificate was given, so use https")
	}
	rest = strings.TrimRight(rest, "/")
	parsed, err := url.Parse("//" + rest)
	if err != nil || parsed.Host != rest || parsed.Hostname() == "" || strings.Contains(rest, ",") {
		return Address{}, errors.New("expected HOST:PORT")
	}
	port := parsed.Port()
	if port == "" {
		port = defaultPort
	}
	if _, err := strconv.ParseUint(port, 10, 16); err != nil {
		return Address{}, errors.New("the port must be at most 65535")
	}
	return Address{net.JoinHostPort(parsed.Hostname(), port), scheme == "https" || hasCA}, nil
}

func (e *Endpoint) String() string {
	targets := make([]string, len(e.Addresses))
	for i, address := range e.Addresses {
		targets[i] = address.Target
	}
	return strings.Join(targets, ", ")
}

// Dial gives a new connection, which the caller closes.
func (e *Endpoint) Dial(address Address, extra ...grpc.DialOption) (*grpc.ClientConn, error) {
	transport := insecure.NewCredentials()
	if address.TLS {
		transport = credentials.NewTLS(e.tls)
	}
	// With no other master to turn to, a silent one is given longer.
	silence := 20 * time.Second
	if len(e.Addresses) > 1 {
		silence = 4 * time.Second
	}
	if e.tokenFile != nil {
		extra = append(extra, grpc.WithPerRPCCredentials(e.tokenFile))
	}
	// With passthrough, each connect looks the name up anew, and a host named "unix" stays a host.
	return grpc.NewClient("passthrough:///"+address.Target, append(extra,
		grpc.WithTransportCredentials(transport),
		grpc.WithPerRPCCredentials(e.headers),
		grpc.WithNoProxy(),
		grpc.WithDefaultCallOptions(grpc.MaxCallRecvMsgSize(maxMessageBytes)),
		grpc.WithKeepaliveParams(keepalive.ClientParameters{Time: 10 * time.Second, Timeout: silence}),
		grpc.WithConnectParams(grpc.ConnectParams{
			Backoff:           backoff.Config{BaseDelay: 100 * time.Millisecond, Multiplier: 1.6, Jitter: 0.2, MaxDelay: 500 * time.Millisecond},
			MinConnectTimeout: 4 * time.Second,
		}),
	)...)
}

// Shared gives the one connection to an address that lasts until Close.
func (e *Endpoint) Shared(address Address) (*grpc.ClientConn, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.closed {
		return nil, net.ErrClosed
	}
	if e.shared[address] == nil {
		conn, err := e.Dial(address)
		if err != nil {
			return nil, err
		}
		e.shared[address] = conn
	}
	return e.shared[address], nil
}

// Close closes the shared connections.
func (e *Endpoint) Close() error {
	e.mu.Lock()
	defer e.mu.Unlock()
	var errs []error
	for _, conn := range e.shared {
		errs = append(errs, conn.Close())
	}
	e.shared, e.closed = nil, true
	return errors.Join(errs...)
}

// headers go with every call.
type headers map[string]string

func (h headers) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	return h, nil
}

func (headers) RequireTransportSecurity() bool { return false }
