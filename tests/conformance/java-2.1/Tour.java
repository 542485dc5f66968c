import static java.nio.charset.StandardCharsets.UTF_8;

import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.concurrent.Future;
import org.apache.kafka.clients.admin.AdminClient;
import org.apache.kafka.clients.admin.Config;
import org.apache.kafka.clients.admin.ConfigEntry;
import org.apache.kafka.clients.admin.NewPartitions;
import org.apache.kafka.clients.admin.NewTopic;
import org.apache.kafka.clients.admin.RecordsToDelete;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.config.ConfigResource;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** The Java client's tour for ../test_tours.py, which describes its arguments and output. */
public record Tour(AdminClient admin, String addresses, String topic, String group) {
    public static void main(String[] arguments) throws Exception {
        try (var admin = AdminClient.create(Map.<String, Object>of("bootstrap.servers", arguments[0]))) {
            var tour = new Tour(admin, arguments[0], arguments[1], arguments[2]);
            tour.prepare();
            for (String codec : List.of(arguments).subList(3, arguments.length)) {
                tour.produce(codec);
                tour.consume();
            }
            tour.finish();
        }
    }

    private void prepare() throws Exception {
        var resource = new ConfigResource(ConfigResource.Type.TOPIC, topic);
        var created = new NewTopic(topic, 2, (short) 3).configs(Map.of("retention.ms", "3600000"));
        admin.createTopics(List.of(created)).all().get();
        admin.createPartitions(Map.of(topic, NewPartitions.increaseTo(3))).all().get();
        admin.alterConfigs(Map.of(resource, new Config(List.of(new ConfigEntry("retention.ms", "7200000"))))).all().get();
        String described;
        do {
            Thread.sleep(50);
            var partitions = admin.describeTopics(List.of(topic)).all().get().get(topic).partitions();
            var settings = admin.describeConfigs(List.of(resource)).all().get().get(resource);
            described = partitions.size() + " " + settings.get("retention.ms").value();
        } while (!described.equals("3 7200000"));
        System.out.println("described " + described);
    }

    private void produce(String codec) throws Exception {
        Map<String, Object> settings =
                Map.of("bootstrap.servers", addresses, "enable.idempotence", true, "compression.type", codec);
        try (var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            var sends = new ArrayList<Future<?>>();
            for (int number = 0; number < 30; number++) {
                String key = codec + "-" + number;
                var record = new ProducerRecord<>(topic, number % 3, key, key.repeat(20));
                record.headers().add("codec", codec.getBytes(UTF_8));
                sends.add(producer.send(record));
            }
            for (var send : sends) {
                send.get();
            }
        }
    }

    private void consume() throws Exception {
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", addresses,
                "group.id", group,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "fetch.max.wait.ms", 100);
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            for (int read = 0; read < 30; ) {
                for (var it : consumer.poll(Duration.ofMillis(100))) {
                    var codec = new String(it.headers().lastHeader("codec").value(), UTF_8);
                    System.out.printf("read %s %s %s %s %s%n", it.partition(), it.offset(), it.key(), it.value(), codec);
                    read++;
                }
            }
            var members = admin.describeConsumerGroups(List.of(group)).all().get().get(group).members();
            System.out.println("members " + members.size());
            consumer.commitSync();
        }
    }

    private void finish() throws Exception {
        admin.listConsumerGroupOffsets(group).partitionsToOffsetAndMetadata().get().forEach(
                (partition, it) -> System.out.println("committed " + partition.partition() + " " + it.offset()));
        admin.listConsumerGroups().all().get().forEach(it -> System.out.println("group " + it.groupId()));
        admin.deleteRecords(Map.of(new TopicPartition(topic, 0), RecordsToDelete.beforeOffset(5))).all().get();
        admin.deleteConsumerGroups(List.of(group + "-spare")).all().get();
        admin.deleteTopics(List.of(topic + "-spare")).all().get();
    }
}
