package main

import (
	"context"
	"fmt"

	"github.com/twmb/franz-go/pkg/kgo"
)

// franz negotiates its versions, and so uses the newest that the server has.
type franz struct{ address string }

func (f franz) produce(ctx context.Context, topic string, values []string) error {
	producer, err := kgo.NewClient(kgo.SeedBrokers(f.address), kgo.AllowAutoTopicCreation())
	if err != nil {
		return err
	}
	defer producer.Close()
	var records []*kgo.Record
	for _, value := range values {
		records = append(records, &kgo.Record{Topic: topic, Key: []byte(value), Value: []byte(value)})
	}
	return producer.ProduceSync(ctx, records...).FirstErr()
}

func (f franz) consume(ctx context.Context, topic, group string, count int) error {
	consumer, err := kgo.NewClient(
		kgo.SeedBrokers(f.address),
		kgo.ConsumerGroup(group),
		kgo.ConsumeTopics(topic),
		kgo.FetchIsolationLevel(kgo.ReadCommitted()),
	)
	if err != nil {
		return err
	}
	defer consumer.Close()
	for count > 0 {
		fetches := consumer.PollRecords(ctx, count)
		if err := fetches.Err(); err != nil {
			return err
		}
		for _, record := range fetches.Records() {
			fmt.Println(string(record.Value))
			count--
		}
	}
	return consumer.CommitUncommittedOffsets(ctx)
}
