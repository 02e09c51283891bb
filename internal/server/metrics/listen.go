package metrics

import (
	"bufio"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"strings"
	"time"

	"golang.org/x/net/netutil"
)

// Anyone who can reach the port may connect, so these limit the resources that a client can hold.
const (
	maxConnections = 16
	maxHeaderBytes = 8 << 10
	readTimeout    = 5 * time.Second
	writeTimeout   = 30 * time.Second
)

// An endpoint is a server on one address.
type endpoint struct {
	// address is the one that was configured. listener.Addr() is the one that it resolved to.
	address  string
	listener net.Listener
	server   *http.Server
}

// Listen serves /metrics at HOST:PORT, and stops serving any earlier address. An empty
// address turns the exporter off. After an error, the earlier address is still served.
func (e *Exporter) Listen(address string) error {
	e.mu.Lock()
	defer e.mu.Unlock()
	old := e.endpoint
	if address == "" {
		old.close()
		e.endpoint = nil
		return nil
	} else if old != nil && old.address == address {
		return nil
	}

	next, err := e.open(address)
	if err != nil && old.holdsPortOf(address) {
		// Our own listener may be holding the port, as in a change from 127.0.0.1:P to :P.
		old.close()
		if next, err = e.open(address); err != nil {
			var errBack error
			e.endpoint, errBack = e.open(old.address)
			err = errors.Join(err, errBack)
		}
	}
	if err != nil {
		return fmt.Errorf("serve metrics: %w; set metrics.listen to a free PORT or HOST:PORT of this node", err)
	}
	old.close()
	e.endpoint = next
	e.log.Info("serving metrics", "address", next.listener.Addr().String())
	return nil
}

func (e *Exporter) open(address string) (*endpoint, error) {
	listener, err := net.Listen("tcp", address)
	if err != nil {
		return nil, err
	}
	routes := http.NewServeMux()
	routes.HandleFunc("GET /metrics", e.scrape)
	server := &http.Server{
		Handler:        routes,
		ReadTimeout:    readTimeout,
		WriteTimeout:   writeTimeout,
		MaxHeaderBytes: maxHeaderBytes,
		ErrorLog:       slog.NewLogLogger(e.log.Handler(), slog.LevelWarn),
	}
	// An idle connection would use up one of the few that are allowed.
	server.SetKeepAlivesEnabled(false)
	go func() {
		err := server.Serve(netutil.LimitListener(listener, maxConnections))
		if !errors.Is(err, http.ErrServerClosed) {
			e.log.Error("metrics are no longer served; restart the manager", "error", err)
		}
	}()
	return &endpoint{address, listener, server}, nil
}

func (e *Exporter) scrape(w http.ResponseWriter, request *http.Request) {
	w.Header().Set("Content-Type", contentType)
	p := page{Writer: bufio.NewWriter(w)}
	live, totals := e.live(request.Context()), e.totals.read()
	p.writeNode(e.mode, live, totals)
	p.writeQueue(e.queue, totals)
	p.writeManager()
	p.writeSteps(live)
	_ = p.Flush() // A scraper that has left needs no answer.
}

func (p *endpoint) holdsPortOf(address string) bool {
	_, port, err := net.SplitHostPort(address)
	return p != nil && err == nil && strings.HasSuffix(p.listener.Addr().String(), ":"+port)
}

// close frees the port at once. It may be called more than once, and p may be nil.
func (p *endpoint) close() {
	if p != nil {
		p.server.Close()
		p.listener.Close() // The server closes it only if Serve has already begun.
	}
}
