package main

import (
	"context"
	"fmt"
	"sync"

	"github.com/IBM/sarama"
)

// saramaClient does not negotiate. It sends the versions that its configured Kafka would have.
type saramaClient struct {
	addresses []string
	config    *sarama.Config
}

func newSarama(address, version string) (client, error) {
	parsed, err := sarama.ParseKafkaVersion(version)
	if err != nil {
		return nil, err
	}
	config := sarama.NewConfig()
	config.Version = parsed
	config.Producer.Return.Successes = true
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Net.MaxOpenRequests = 1
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.IsolationLevel = sarama.ReadCommitted
	return saramaClient{[]string{address}, config}, nil
}

func (s saramaClient) produce(_ context.Context, topic string, values []string) error {
	producer, err := sarama.NewSyncProducer(s.addresses, s.config)
	if err != nil {
		return err
	}
	defer producer.Close()
	for _, value := range values {
		text := sarama.StringEncoder(value)
		message := &sarama.ProducerMessage{Topic: topic, Key: text, Value: text}
		if _, _, err := producer.SendMessage(message); err != nil {
			return err
		}
	}
	return nil
}

func (s saramaClient) consume(ctx context.Context, topic, group string, count int) error {
	consumer, err := sarama.NewConsumerGroup(s.addresses, group, s.config)
	if err != nil {
		return err
	}
	defer consumer.Close()
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	handler := &printer{remaining: count, stop: stop}
	for ctx.Err() == nil {
		if err := consumer.Consume(ctx, []string{topic}, handler); err != nil {
			return err
		}
	}
	if handler.remaining > 0 {
		return fmt.Errorf("%d records never came", handler.remaining)
	}
	return nil
}

// printer handles each partition on a goroutine of its own.
type printer struct {
	mutex     sync.Mutex
	remaining int
	stop      context.CancelFunc
}

func (*printer) Setup(sarama.ConsumerGroupSession) error { return nil }

func (*printer) Cleanup(session sarama.ConsumerGroupSession) error {
	session.Commit()
	return nil
}

func (p *printer) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for message := range claim.Messages() {
		p.mutex.Lock()
		if p.remaining > 0 {
			fmt.Println(string(message.Value))
			session.MarkMessage(message, "")
			p.remaining--
		}
		if p.remaining == 0 {
			p.stop()
		}
		p.mutex.Unlock()
	}
	return nil
}
