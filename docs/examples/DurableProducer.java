import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.Map;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Sends each line of its input to a topic, and prints the partition and offset at which it is safely stored.
 *
 * <pre>java -cp 'libs/*' DurableProducer.java HOST:PORT,HOST:PORT TOPIC</pre>
 */
public final class DurableProducer {
    private DurableProducer() {}

    public static void main(String[] arguments) throws IOException {
        if (arguments.length != 2) {
            System.err.println("usage: DurableProducer BROKERS TOPIC");
            System.exit(2);
        }
        // The last three are the defaults since Kafka 3.0.
        Map<String, Object> settings = Map.of(
                "bootstrap.servers", arguments[0],
                // Answer only when every in-sync replica has the record.
                "acks", "all",
                // A retry, also to a new leader, neither duplicates nor reorders.
                "enable.idempotence", true,
                // Retry for this long before a send fails.
                "delivery.timeout.ms", 120_000);
        var failures = new AtomicLong();
        // Closing the producer waits for the result of every send.
        try (var input = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
                var producer = new KafkaProducer<>(settings, new StringSerializer(), new StringSerializer())) {
            input.lines().forEach(line -> producer.send(new ProducerRecord<>(arguments[1], line), (stored, error) -> {
                if (error == null) {
                    System.out.println(stored.partition() + " " + stored.offset() + " " + line);
                } else {
                    // After a timeout the record may be stored all the same.
                    System.err.println("not acknowledged: " + line + ": " + error);
                    failures.incrementAndGet();
                }
            }));
        }
        System.exit(failures.get() == 0 ? 0 : 1);
    }
}
