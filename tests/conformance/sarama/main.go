// sarama's tour for ../test_tours.py, which describes its arguments and output.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"strings"
	"sync/atomic"
	"time"

	"github.com/IBM/sarama"
)

var addresses, topic, group = strings.Split(os.Args[1], ","), os.Args[2], os.Args[3]

func check(err error) {
	if err != nil {
		log.Panic(err)
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func settings() *sarama.Config {
	config := sarama.NewConfig()
	config.Version = sarama.MaxVersion
	config.Net.MaxOpenRequests = 1
	config.Producer.Idempotent = true
	config.Producer.RequiredAcks = sarama.WaitForAll
	config.Producer.Retry.Max = 50
	config.Producer.Partitioner = sarama.NewManualPartitioner
	config.Producer.Return.Successes = true
	config.Consumer.Offsets.Initial = sarama.OffsetOldest
	config.Consumer.MaxWaitTime = 100 * time.Millisecond
	return config
}

func describe(admin sarama.ClusterAdmin) string {
	partitions := must(admin.DescribeTopics([]string{topic}))[0].Partitions
	resource := sarama.ConfigResource{Type: sarama.TopicResource, Name: topic, ConfigNames: []string{"retention.ms"}}
	return fmt.Sprint(len(partitions), " ", must(admin.DescribeConfig(resource))[0].Value)
}

func produce(codec string) {
	config := settings()
	check(config.Producer.Compression.UnmarshalText([]byte(codec)))
	producer := must(sarama.NewSyncProducer(addresses, config))
	var messages []*sarama.ProducerMessage
	for number := range int32(30) {
		key := fmt.Sprint(codec, "-", number)
		messages = append(messages, &sarama.ProducerMessage{
			Topic:     topic,
			Partition: number % 3,
			Key:       sarama.StringEncoder(key),
			Value:     sarama.StringEncoder(strings.Repeat(key, 20)),
			Headers:   []sarama.RecordHeader{{Key: []byte("codec"), Value: []byte(codec)}},
		})
	}
	check(producer.SendMessages(messages))
	check(producer.Close())
}

type member struct {
	read     atomic.Int32
	finished func()
}

func (*member) Setup(sarama.ConsumerGroupSession) error   { return nil }
func (*member) Cleanup(sarama.ConsumerGroupSession) error { return nil }

func (m *member) ConsumeClaim(session sarama.ConsumerGroupSession, claim sarama.ConsumerGroupClaim) error {
	for it := range claim.Messages() {
		fmt.Printf("read %d %d %s %s %s\n", it.Partition, it.Offset, it.Key, it.Value, it.Headers[0].Value)
		session.MarkMessage(it, "")
		if m.read.Add(1) == 30 {
			m.finished()
		}
	}
	return nil
}

func consume(admin sarama.ClusterAdmin) {
	consumer := must(sarama.NewConsumerGroup(addresses, group, settings()))
	ctx, leave := context.WithCancel(context.Background())
	defer leave()
	check(consumer.Consume(ctx, []string{topic}, &member{finished: func() {
		fmt.Println("members", len(must(admin.DescribeConsumerGroups([]string{group}))[0].Members))
		leave()
	}}))
	check(consumer.Close())
}

func main() {
	admin := must(sarama.NewClusterAdmin(addresses, settings()))
	initial := map[string]*string{"retention.ms": new("3600000")}
	check(admin.CreateTopic(topic, &sarama.TopicDetail{NumPartitions: 2, ReplicationFactor: 3, ConfigEntries: initial}, false))
	check(admin.CreatePartitions(topic, 3, nil, false))
	change := map[string]sarama.IncrementalAlterConfigsEntry{"retention.ms": {Value: new("7200000")}}
	check(admin.IncrementalAlterConfig(sarama.TopicResource, topic, change, false))
	described := describe(admin)
	for ; described != "3 7200000"; described = describe(admin) {
		time.Sleep(50 * time.Millisecond)
	}
	fmt.Println("described", described)

	for _, codec := range os.Args[4:] {
		produce(codec)
		consume(admin)
	}

	for partition, committed := range must(admin.ListConsumerGroupOffsets(group, nil)).Blocks[topic] {
		fmt.Println("committed", partition, committed.Offset)
	}
	for name := range must(admin.ListConsumerGroups()) {
		fmt.Println("group", name)
	}
	check(admin.DeleteRecords(topic, map[int32]int64{0: 5}))
	check(admin.DeleteConsumerGroup(group + "-spare"))
	check(admin.DeleteTopic(topic + "-spare"))
	check(admin.Close())
}
