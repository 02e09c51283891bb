package client_test

import (
	"context"
	"fmt"
	"log"
	"time"

	"github.com/stepmgr/stepmgr/api"
	"github.com/stepmgr/stepmgr/client"
)

// Run a command as a job of its own. This takes root or the group stepmgr, on a
// node with the service.
func Example() {
	ctx, manager := context.Background(), client.System()
	started, err := manager.Start(ctx, api.StepSpec{
		Command: api.Texts("sh", "-c", "exit 3"),
		Limits:  api.Limits{MemoryBytes: new(uint64(64 << 20))},
	})
	if err != nil {
		log.Fatal(err)
	}
	// Unlike the id, the key can never come to mean another step.
	record, err := manager.Wait(ctx, api.Target{Key: started.Record.Key}, nil)
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(record.State, record.ExitStatus())
}

// Create a job, add a step to it, and end them both.
func ExampleClient_CreateJob() {
	ctx, manager := context.Background(), client.System()
	created, err := manager.CreateJob(ctx, api.JobSpec{Limits: api.Limits{
		MemoryBytes: new(uint64(1 << 30)),
		TimeUSec:    new(uint64(time.Hour.Microseconds())),
	}})
	if err != nil {
		log.Fatal(err)
	}
	job := created.Record.Job
	if _, err := manager.Start(ctx, api.StepSpec{Job: job, Name: "nap", Command: api.Texts("sleep", "60"), Tasks: 4}); err != nil {
		log.Print(err)
	}
	record, err := manager.Cancel(ctx, api.Target{ID: job}, new(5*time.Second))
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(record.State)
}

// List the last day's steps that ran out of memory.
func ExampleClient_History() {
	filter := api.Filter{States: []api.State{api.OutOfMemory}, Since: time.Now().Add(-24 * time.Hour)}
	err := client.System().History(context.Background(), filter, func(record api.Record) error {
		_, err := fmt.Println(record.ID, *record.OOM.Cause)
		return err
	})
	if err != nil {
		log.Fatal(err)
	}
}

// Report each step that finishes within the next ten seconds.
func ExampleClient_Events() {
	ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
	defer cancel()
	err := client.System().Events(ctx, api.Filter{}, nil, func(event api.Event) error {
		if event.Type == api.EventStepFinished {
			fmt.Println(event.ID, event.Record.State)
		}
		return nil
	})
	if ctx.Err() == nil {
		log.Fatal(err)
	}
}

// Tell errors apart by their code.
func ExampleClient_Status() {
	manager := &client.Client{Socket: "/nonexistent/stepmgr.sock"}
	switch record, err := manager.Status(context.Background(), api.Target{ID: "42.0"}); api.CodeOf(err) {
	case "":
		fmt.Println(record.State)
	case api.NoSuchJob, api.NoSuchStep:
		fmt.Println("it never ran, or its record is no longer kept")
	case api.Unavailable:
		fmt.Println("no manager is running")
	default:
		log.Fatal(err)
	}
	// Output: no manager is running
}
