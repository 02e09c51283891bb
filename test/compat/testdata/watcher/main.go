// Watcher is built with the packages of the last release. It prints what their
// State.Final makes of a job, by every way that the client has to learn of one,
// and then waits for the job. Its arguments are the manager's socket and the job's id.
package main

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}

func show(source string, records ...api.Record) {
	for _, r := range records {
		fmt.Printf("%s final=%t\n", source, r.State.Final())
	}
}

func main() {
	ctx, manager, id := context.Background(), &client.Client{Socket: os.Args[1]}, os.Args[2]
	job, err := manager.Status(ctx, api.Target{ID: id})
	check(err)
	show("status", job)
	show("step", job.Steps...)
	listed, err := manager.List(ctx, api.Filter{Job: id})
	check(err)
	show("list", listed...)

	enough := errors.New("one event is enough")
	err = manager.Events(ctx, api.Filter{Job: id}, func() { fmt.Println("subscribed") }, func(event api.Event) error {
		show(string(event.Type), event.Record)
		return enough
	})
	if !errors.Is(err, enough) {
		check(err)
	}

	job, err = manager.Wait(ctx, api.Target{ID: id}, nil)
	check(err)
	fmt.Printf("wait %s %d\n", job.State, job.ExitStatus())
}
