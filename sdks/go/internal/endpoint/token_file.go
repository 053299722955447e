package endpoint

import (
	"context"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
)

// tokenFile gives each call the token that its file holds then.
type tokenFile struct {
	path string
	last atomic.Pointer[string]
}

func openTokenFile(path string) (*tokenFile, error) {
	file := &tokenFile{path: path}
	return file, file.read()
}

func (f *tokenFile) read() error {
	data, err := os.ReadFile(f.path)
	if err != nil {
		return fmt.Errorf("token file: %w", err)
	}
	token := strings.TrimSpace(strings.TrimPrefix(string(data), "\ufeff"))
	if token == "" || strings.ContainsFunc(token, func(r rune) bool { return r < ' ' || r > '~' }) {
		return fmt.Errorf("token file: %s must hold one line of ASCII", f.path)
	}
	f.last.Store(&token)
	return nil
}

func (f *tokenFile) GetRequestMetadata(context.Context, ...string) (map[string]string, error) {
	// While the file is missing or half written, the last token stands.
	_ = f.read()
	return map[string]string{"authorization": "Bearer " + *f.last.Load()}, nil
}

func (*tokenFile) RequireTransportSecurity() bool { return false }
