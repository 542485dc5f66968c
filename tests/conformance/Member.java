import java.time.Duration;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.kafka.clients.consumer.CommitFailedException;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.common.errors.RebalanceInProgressException;
import org.apache.kafka.common.errors.RetriableException;
import org.apache.kafka.common.serialization.StringDeserializer;

/** A Java member for tests/group_drill.py, which describes its arguments and output. */
public final class Member {
    private Member() {}

    public static void main(String[] arguments) {
        String address = arguments[0], topic = arguments[1], group = arguments[2], protocol = arguments[3];
        var settings = new HashMap<String, Object>(Map.of(
                "bootstrap.servers", address,
                "group.id", group,
                "group.protocol", protocol,
                "auto.offset.reset", "earliest",
                "enable.auto.commit", false,
                "fetch.max.wait.ms", 100));
        if (protocol.equals("classic")) {
            settings.putAll(Map.of("session.timeout.ms", 4000, "heartbeat.interval.ms", 300));
        }
        try (var consumer = new KafkaConsumer<>(settings, new StringDeserializer(), new StringDeserializer())) {
            consumer.subscribe(List.of(topic));
            int owned = -1;
            boolean uncommitted = false;
            while (true) {
                for (var record : consumer.poll(Duration.ofMillis(100))) {
                    System.out.println("read " + record.value());
                    uncommitted = true;
                }
                if (owned != consumer.assignment().size()) {
                    owned = consumer.assignment().size();
                    System.out.println("owns " + owned);
                }
                uncommitted = uncommitted && !commit(consumer);
            }
        }
    }

    /** Whether it worked. An error that a rebalance or an outage does not explain ends the program. */
    private static boolean commit(KafkaConsumer<?, ?> consumer) {
        try {
            consumer.commitSync(Duration.ofSeconds(3));
            return true;
        } catch (CommitFailedException | RebalanceInProgressException | RetriableException error) {
            System.err.println("commit: " + error);
            return false;
        }
    }
}
