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

// reconnectPatience is how long a call waits for a manager that it has lost.
const reconnectPatience = 30 * time.Second

// busyPatience is how long a call waits for room in a manager that has too many requests.
const busyPatience = 30 * time.Second

// errLost means that the connection ended before the answer did.
var errLost = errors.New("the connection to the manager was lost")

// A Client is safe for concurrent use. Each call has a connection of its own.
type Client struct {
	// Socket is the manager's socket.
	Socket string
	// Patience is how long a call waits for a manager that is not there when it begins.
	Patience time.Duration
	// StartManager, if set, is called when no manager listens.
	StartManager func(context.Context) error
}

// System returns a Client for the system's manager.
func System() *Client { return &Client{Socket: SystemSocket, Patience: 3 * time.Second} }

// dial connects, starting the manager if it can.
func (c *Client) dial(ctx context.Context, patience time.Duration) (net.Conn, error) {
	deadline := time.Now().Add(patience)
	for pause := time.Millisecond; ; pause = min(2*pause, 250*time.Millisecond) {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", c.Socket)
		switch {
		case err == nil:
			return conn, checkPeer(conn.(*net.UnixConn))
		case ctx.Err() != nil:
			return nil, ctx.Err()
		case errors.Is(err, unix.EAGAIN):
			// It is there, and only its backlog is full.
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

// checkPeer keeps commands and environments from a socket that another user has planted.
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
func (c *Client) exchange(ctx context.Context, patience time.Duration, request *api.Request, progress func(api.Response) error) (api.Response, error) {
	conn, err := c.dial(ctx, patience)
	if err != nil {
		return api.Response{}, err
	}
	defer conn.Close()
	defer context.AfterFunc(ctx, func() { conn.Close() })()
	// If the manager stopped reading, its reason is still there to be read.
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

// prepareDecoding has package json analyse the types of a response while the manager is still
// at work on the first request. A short-lived client would otherwise do that after the wait.
var prepareDecoding = sync.OnceFunc(func() { _ = json.Unmarshal([]byte("{}"), new(api.Response)) })

func send(conn *net.UnixConn, request *api.Request) error {
	if request.WithRelay = request.Step != nil && request.Step.Relay != nil; request.WithRelay {
		// A descriptor needs a byte to travel with, and JSON may begin with a space.
		if _, _, err := conn.WriteMsgUnix([]byte(" "), unix.UnixRights(int(request.Step.Relay.Fd())), nil); err != nil {
			return err
		}
	}
	return json.NewEncoder(conn).Encode(request)
}

// exchangeWhenThereIsRoom asks again for as long as the manager is busy, up to busyPatience.
func (c *Client) exchangeWhenThereIsRoom(ctx context.Context, patience time.Duration, request *api.Request, progress func(api.Response) error, again func() bool) (api.Response, error) {
	var waited time.Duration
	for pause := 10 * time.Millisecond; ; pause = min(2*pause, 2*time.Second) {
		response, err := c.exchange(ctx, patience, request, progress)
		// A run that gave up its wait would take its step with it.
		if !response.Busy || (waited > busyPatience && request.Op != api.OpWait && (request.Step == nil || !request.Step.Queue)) || (again != nil && !again()) {
			return response, err
		}
		// Clients that were refused together must not all come back together.
		spread := pause/2 + rand.N(pause)
		select {
		case <-time.After(spread):
			waited += spread
		case <-ctx.Done():
			return api.Response{}, ctx.Err()
		}
	}
}

// call makes a request that is safe to repeat. again, if set, is called before
// each repetition, and can forbid it.
func (c *Client) call(ctx context.Context, request api.Request, progress func(api.Response) error, again func() bool) (api.Response, error) {
	// A request that kills every manager that reads it must not be sent for ever.
	const mostQuickLosses = 20
	patience := c.Patience
	for losses := 0; ; patience = reconnectPatience {
		began := time.Now()
		response, err := c.exchangeWhenThereIsRoom(ctx, patience, &request, progress, again)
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
