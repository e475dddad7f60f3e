// Command peer produces or consumes with one of Go's Kafka clients.
//
//	peer CLIENT ADDRESS produce TOPIC VALUE...
//	peer CLIENT ADDRESS consume TOPIC GROUP COUNT
//
// CLIENT is franz-go, or sarama@VERSION with the version of Kafka that sarama is to assume.
// A consumer prints COUNT committed values, commits its offsets and leaves its group.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strconv"
	"strings"
	"time"
)

type client interface {
	produce(ctx context.Context, topic string, values []string) error
	consume(ctx context.Context, topic, group string, count int) error
}

func main() {
	if err := run(os.Args[1:]); err != nil {
		log.Fatal(err)
	}
}

func run(arguments []string) error {
	if len(arguments) < 5 {
		return fmt.Errorf("too few arguments: %q", arguments)
	}
	name, address, action, topic, rest := arguments[0], arguments[1], arguments[2], arguments[3], arguments[4:]
	peer, err := newClient(name, address)
	if err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.Background(), 90*time.Second)
	defer cancel()
	switch {
	case action == "produce":
		return peer.produce(ctx, topic, rest)
	case action == "consume" && len(rest) == 2:
		count, err := strconv.Atoi(rest[1])
		if err != nil {
			return err
		}
		return peer.consume(ctx, topic, rest[0], count)
	}
	return fmt.Errorf("cannot %s with %q", action, rest)
}

func newClient(name, address string) (client, error) {
	if version, isSarama := strings.CutPrefix(name, "sarama@"); isSarama {
		return newSarama(address, version)
	}
	if name == "franz-go" {
		return franz{address}, nil
	}
	return nil, fmt.Errorf("there is no client %q", name)
}
