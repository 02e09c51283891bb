// Package client talks to a stepmgr manager over its Unix socket.
//
// A manager can be restarted or upgraded at any time without its jobs noticing.
// A Client reconnects and asks again wherever that is safe, and never runs a
// command twice. Errors from the manager are of type *api.Error.
package client

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"sync"
	"time"

	"golang.org/x/sys/unix"

	"github.com/stepmgr/stepmgr/api"
)

// SystemSocket is where the system's manager listens.
const SystemSocket = "/run/stepmgr/stepmgr.sock"

// reconnectTimeout is how long a call waits for the manager to come back after a lost
// connection.
const reconnectTimeout = 30 * time.Second

// busyTimeout is how long a call keeps retrying while the manager has too many requests.
const busyTimeout = 30 * time.Second

// errLost means that the connection ended before the answer did.
var errLost = errors.New("the connection to the manager was lost")

// A Client is safe for concurrent use. Each call has a connection of its own.
type Client struct {
	// Socket is the manager's socket.
	Socket string
	// Patience is how long a call waits for a manager if none is listening when the call
	// begins.
	Patience time.Duration
	// StartManager, if set, is called when no manager listens.
	StartManager func(context.Context) error
}

// System returns a Client for the system's manager.
func System() *Client { return &Client{Socket: SystemSocket, Patience: 3 * time.Second} }

// dial connects, starting the manager if it can.
func (c *Client) dial(ctx context.Context, timeout time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(timeout)
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
		switch {
		case err == nil:
			return conn, checkPeer(conn.(*net.UnixConn))
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, unix.EAGAIN):
			// The manager is running, but its listen backlog is full.
		case time.Now().After(deadline):
			return nil, api.Errorf(api.Unavailable, "no manager answers at %s (%v); if the service is installed, run \"systemctl start stepmgr\"", c.Socket, errors.Unwrap(err))
		case c.StartManager != nil:
			if err := c.StartManager(ctx); err != nil {
				return nil, err
			}
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
}

// checkPeer closes the connection unless root or the caller's own user serves the socket.
// Otherwise another user could create the socket, and read our commands and environments.
func checkPeer(conn *net.UnixConn) error {
	var credentials *unix.Ucred
	raw, err := conn.SyscallConn()
	if err == nil {
		err = cmp.Or(raw.Control(func(fd uintptr) {
			credentials, err = unix.GetsockoptUcred(int(fd), unix.SOL_SOCKET, unix.SO_PEERCRED)
		}), err)
	}
	if err == nil && credentials.Uid != 0 && int(credentials.Uid) != os.Geteuid() {
		err = api.Errorf(api.AccessDenied, "%s is served by user %d, who is neither you nor root; remove it", conn.RemoteAddr(), credentials.Uid)
	}
	if err != nil {
		conn.Close()
	}
	return err
}

// exchange sends a request once. It passes all responses but the last to progress.
func (c *Client) exchange(ctx context.Context, timeout time.Duration, request *api.Request, progress func(api.Response) error) (api.Response, error) {
	conn, err := c.dial(ctx, timeout)
	if err != nil {
		return api.Response{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// If the manager refused the request without reading all of it, the write fails, but the
	// manager's error can still be read below.
	_ = send(conn.(*net.UnixConn), request)
	prepareDecoding()
	for responses := json.NewDecoder(conn); ; {
		var response api.Response
		err := responses.Decode(&response)
		if record := response.InnerRecord(); record != nil {
			record.FromWire()
		}
		switch {
		case ctx.Err() != nil:
			return api.Response{}, ctx.Err()
		case err != nil:
			return api.Response{}, fmt.Errorf("%w: %w", errLost, err)
		case response.Error != nil:
			return response, response.Error
		case response.Done:
			return response, nil
		case response.Target != nil:
			request.Target = *response.Target
		case progress != nil:
			if err := progress(response); err != nil {
				return api.Response{}, err
			}
		}
	}
}

// prepareDecoding makes package json analyse and cache the response's types while the
// manager is still working on the first request. Otherwise a short-lived client would pay
// for that analysis after the response has arrived.
var prepareDecoding = sync.OnceFunc(func() { _ = json.Unmarshal([]byte("{}"), new(api.Response)) })

func send(conn *net.UnixConn, request *api.Request) error {
	if request.WithRelay = request.Step != nil && request.Step.Relay != nil; request.WithRelay {
		// A descriptor can only be sent together with some data. A space will do, because JSON
		// may begin with one.
		if _, _, err := conn.WriteMsgUnix([]byte(" "), unix.UnixRights(int(request.Step.Relay.Fd())), nil); err != nil {
			return err
		}
	}
	return json.NewEncoder(conn).Encode(request)
}

// exchangeRetryingWhileBusy repeats the request while the manager is busy, for up to
// busyTimeout.
func (c *Client) exchangeRetryingWhileBusy(ctx context.Context, timeout time.Duration, request *api.Request, progress func(api.Response) error, again func() bool) (api.Response, error) {
	var waited time.Duration
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		response, err := c.exchange(ctx, timeout, request, progress)
		// Waits and queued starts never give up. If "stepmgr run" gave up its wait and exited,
		// its step would be cancelled.
		if !response.Busy || (waited > busyTimeout && request.Op != api.OpWait && (request.Step == nil || !request.Step.Queue)) || (again != nil && !again()) {
			return response, err
		}
		// The jitter keeps clients that were refused together from all retrying together.
		spread := pause/2 + rand.N(pause)
		select {
		case <-time.After(spread):
			waited += spread
		case <-ctx.Done():
			return api.Response{}, ctx.Err()
		}
	}
}

// call sends a request, and sends it again if the connection is lost. If again is set, it is
// called before each repetition, and can forbid it by returning false.
func (c *Client) call(ctx context.Context, request api.Request, progress func(api.Response) error, again func() bool) (api.Response, error) {
	// If a request crashes every manager that reads it, it must not be sent for ever.
	const mostQuickLosses = 20
	timeout := c.Patience
	for losses := 0; ; timeout = reconnectTimeout {
		began := time.Now()
		response, err := c.exchangeRetryingWhileBusy(ctx, timeout, &request, progress, again)
		if !errors.Is(err, errLost) {
			return response, err
		}
		if losses++; time.Since(began) > time.Second {
			losses = 0
		}
		if losses > mostQuickLosses || (again != nil && !again()) {
			return response, api.Errorf(api.Unavailable, "%v; its log tells why, and \"stepmgr status\" what became of the request", err)
		}
	}
}
