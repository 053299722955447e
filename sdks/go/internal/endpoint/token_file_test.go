package endpoint

import (
	"net"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"
	"google.golang.org/protobuf/types/known/emptypb"
)

func TestEachCallHasTheFilesLastGoodToken(t *testing.T) {
	must := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	seen := make(chan []string, 1)
	server := grpc.NewServer(grpc.UnknownServiceHandler(func(_ any, call grpc.ServerStream) error {
		seen <- metadata.ValueFromIncomingContext(call.Context(), "authorization")
		return call.SendMsg(&emptypb.Empty{})
	}))
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(err)
	go server.Serve(listener)
	defer server.Stop()

	path := filepath.Join(t.TempDir(), "token")
	must(os.WriteFile(path, []byte("first"), 0o600))
	e, err := New([]string{listener.Addr().String()}, "", path, "", "", "")
	must(err)
	defer e.Close()
	conn, err := e.Shared(e.Addresses[0])
	must(err)
	for _, text := range []string{"\ufeffsecond\r\n", ""} {
		must(os.WriteFile(path, []byte(text), 0o600))
		must(conn.Invoke(t.Context(), "/a/B", &emptypb.Empty{}, &emptypb.Empty{}))
		if got := <-seen; !slices.Equal(got, []string{"Bearer second"}) {
			t.Errorf("with %q in the file, the server got %q", text, got)
		}
	}
}
