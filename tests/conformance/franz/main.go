// A franz-go member for tests/group_drill.py, which describes its arguments and output.
package main

import (
	"context"
	"fmt"
	"log"
	"os"
	"sync/atomic"
	"time"

	"github.com/twmb/franz-go/pkg/kgo"
)

func main() {
	address, topic, group, protocol := os.Args[1], os.Args[2], os.Args[3], os.Args[4]
	var owned atomic.Int64
	count := func(sign int) func(context.Context, *kgo.Client, map[string][]int32) {
		return func(_ context.Context, _ *kgo.Client, partitions map[string][]int32) {
			fmt.Println("owns", owned.Add(int64(sign*len(partitions[topic]))))
		}
	}
	ctx := context.Background()
	options := []kgo.Opt{
		kgo.WithLogger(kgo.BasicLogger(os.Stderr, kgo.LogLevelWarn, nil)),
		kgo.SeedBrokers(address),
		kgo.ConsumeTopics(topic),
		kgo.ConsumerGroup(group),
		kgo.ConsumeResetOffset(kgo.NewOffset().AtStart()),
		kgo.DisableAutoCommit(),
		kgo.SessionTimeout(4 * time.Second),
		kgo.HeartbeatInterval(300 * time.Millisecond),
		kgo.FetchMaxWait(200 * time.Millisecond),
		kgo.MetadataMinAge(200 * time.Millisecond),
		kgo.OnPartitionsAssigned(count(1)),
		kgo.OnPartitionsRevoked(count(-1)),
		kgo.OnPartitionsLost(count(-1)),
	}
	if protocol == "consumer" {
		options = append(options, kgo.ServerSideBalancer())
	}
	client, err := kgo.NewClient(options...)
	if err != nil {
		log.Fatal(err)
	}
	for {
		patience, cancel := context.WithTimeout(ctx, 200*time.Millisecond)
		client.PollFetches(patience).EachRecord(func(record *kgo.Record) { fmt.Println("read", string(record.Value)) })
		cancel()
		if err := client.CommitUncommittedOffsets(ctx); err != nil {
			log.Println("commit:", err)
		}
	}
}
