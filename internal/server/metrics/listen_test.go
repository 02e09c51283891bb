package metrics

import (
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
)

func listen(t *testing.T, e *Exporter, address string) {
	t.Helper()
	if err := e.Listen(address); err != nil {
		t.Fatal(err)
	}
}

func mustGet(t *testing.T, address string) string {
	t.Helper()
	response, err := http.Get("http://" + address + "/metrics")
	if err != nil {
		t.Fatal(err)
	}
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	if err != nil || response.StatusCode != http.StatusOK || response.Header.Get("Content-Type") != contentType {
		t.Fatalf("%v, %s, %v: %s", err, response.Status, response.Header, body)
	}
	return string(body)
}

func TestBadAddressKeepsTheOldOne(t *testing.T) {
	taken, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer taken.Close()
	e := serve(t)
	old := e.endpoint.listener.Addr().String()
	// The new spelling is of the port that the exporter itself holds.
	listen(t, e, old)
	_, port, _ := net.SplitHostPort(old)
	neighbour, err := net.Listen("tcp", "127.0.0.2:"+port)
	if err != nil {
		t.Fatal(err)
	}
	defer neighbour.Close()
	for _, bad := range []string{taken.Addr().String(), neighbour.Addr().String(), "127.0.0.1:99999", "no port"} {
		if err := e.Listen(bad); err == nil || !strings.Contains(err.Error(), "metrics.listen") {
			t.Errorf("Listen(%q) = %v", bad, err)
		}
		mustGet(t, old)
	}
}

func TestMovingAndTurningOffFreeThePort(t *testing.T) {
	for _, next := range []string{"127.0.0.2:0", ""} {
		e := serve(t)
		old := e.endpoint.listener.Addr().String()
		listen(t, e, next)
		again, err := net.Listen("tcp", old)
		if err != nil {
			t.Fatalf("after Listen(%q): %v", next, err)
		}
		again.Close()
	}
}
