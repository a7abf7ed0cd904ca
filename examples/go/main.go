// Submits a command to a pool, prints what becomes of it, and exits with 0 if it has finished.
//
//	go generate && go run . -brokers localhost:9092 -- echo hello
package main

//go:generate go tool go-jsonschema --tags json -p messages -o messages/types.go ../../schemas/messages.schema.json
//go:generate go tool go-jsonschema --tags json -p events -o events/types.go ../../schemas/events.schema.json

import (
	"context"
	"crypto/rand"
	"encoding/json"
	"flag"
	"fmt"
	"log"
	"strings"

	"github.com/twmb/franz-go/pkg/kadm"
	"github.com/twmb/franz-go/pkg/kgo"

	"producer/events"
	"producer/messages"
)

func main() {
	brokers := flag.String("brokers", "localhost:9092", "Kafka's addresses, with commas between them")
	pool := flag.String("pool", "default", "the pool's name")
	group := flag.String("group", "default", "the group whose quota the task uses")
	cpu := flag.Float64("cpu", 1, "the cores that the task needs")
	timeout := flag.Float64("timeout", 60, "the seconds for which it may wait")
	flag.Parse()
	log.SetFlags(0)

	client, err := kgo.NewClient(
		kgo.SeedBrokers(strings.Split(*brokers, ",")...),
		// Otherwise we could see the events of a round that never took effect.
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	check(err)
	defer client.Close()

	task := messages.TaskSubmit{
		Type:      messages.TaskSubmitTypeTaskSubmit,
		Id:        "go-" + rand.Text(),
		Group:     group,
		Resources: messages.TaskSubmitResources{"cpu": *cpu},
		Timeout:   timeout,
		Meta:      map[string]any{"command": flag.Args()},
	}
	value, err := json.Marshal(task)
	check(err)

	// The place to read from is fixed before the task is sent, so that no answer is missed.
	ctx := context.Background()
	followFromEnd(ctx, client, "allotd."+*pool+".events")
	sent := &kgo.Record{Topic: "allotd." + *pool + ".tasks", Key: []byte(task.Id), Value: value}
	check(client.ProduceSync(ctx, sent).FirstErr())

	for {
		fetches := client.PollFetches(ctx)
		check(fetches.Err())
		for _, record := range fetches.Records() {
			if finished := report(sent, record.Value); finished {
				return
			}
		}
	}
}

func followFromEnd(ctx context.Context, client *kgo.Client, topic string) {
	ends, err := kadm.NewClient(client).ListEndOffsets(ctx, topic)
	check(err)
	check(ends.Error())
	client.AddConsumePartitions(ends.KOffsets())
}

// report prints an event if it is about the task that was sent. It ends the program if the task will never finish.
func report(sent *kgo.Record, value []byte) (finished bool) {
	heading := decode[struct{ Type, Id string }](value)
	if heading.Id != string(sent.Key) {
		return false
	}
	switch heading.Type { // Other types are ignored, since later versions may add some.
	case "task.pending":
		fmt.Println("waiting:", decode[events.TaskPending](value).Reason)
	case "task.assigned":
		fmt.Println("assigned to", decode[events.TaskAssigned](value).Host)
	case "task.released":
		if reason := decode[events.TaskReleased](value).Reason; reason != "FINISHED" {
			log.Fatalln("released:", reason)
		}
		fmt.Println("finished")
		return true
	case "task.failed":
		failed := decode[events.TaskFailed](value)
		log.Fatalf("failed: %s: %s", failed.Reason, failed.Message)
	case "message.rejected":
		// Somebody else's message about this task, such as a late report of its executor, may be rejected too.
		if rejected := decode[events.MessageRejected](value); isSourceOf(sent, rejected.Source) {
			log.Fatalf("rejected: %s: %s", rejected.Reason, rejected.Message)
		}
	}
	return false
}

func isSourceOf(sent *kgo.Record, source events.Source) bool {
	return *source.Topic == sent.Topic && *source.Partition == int(sent.Partition) && *source.Offset == int(sent.Offset)
}

func decode[Event any](value []byte) (event Event) {
	check(json.Unmarshal(value, &event))
	return event
}

func check(err error) {
	if err != nil {
		log.Fatal(err)
	}
}
