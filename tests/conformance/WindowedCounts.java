import java.time.Duration;
import java.util.Properties;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.KeyValue;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Grouped;
import org.apache.kafka.streams.kstream.Materialized;
import org.apache.kafka.streams.kstream.Produced;
import org.apache.kafka.streams.kstream.TimeWindows;

/**
 * Counts each user's events in windows of ten seconds, exactly once. An event's value is its user. Each event gives one
 * output record: the key is USER@WINDOW_START and the value the count so far.
 *
 * <p>Arguments: BROKERS APPLICATION INPUT OUTPUT STATE_DIRECTORY
 */
public final class WindowedCounts {
    private WindowedCounts() {}

    public static void main(String[] arguments) {
        var text = Serdes.String();
        var builder = new StreamsBuilder();
        builder.stream(arguments[2], Consumed.with(text, text))
                .groupBy((key, user) -> user, Grouped.with("by-user", text, text))
                .windowedBy(TimeWindows.ofSizeAndGrace(Duration.ofSeconds(10), Duration.ofDays(1)))
                .count(Materialized.as("counts"))
                .toStream()
                .map((window, count) -> KeyValue.pair(window.key() + "@" + window.window().start(), count.toString()))
                .to(arguments[3], Produced.with(text, text));

        var settings = new Properties();
        settings.put("bootstrap.servers", arguments[0]);
        settings.put("application.id", arguments[1]);
        settings.put("state.dir", arguments[4]);
        settings.put("processing.guarantee", "exactly_once_v2");
        settings.put("replication.factor", "3");
        // A cache would merge updates, and hide one that was repeated.
        settings.put("statestore.cache.max.bytes", "0");
        // The rest only shortens the test. A static member's successor need not wait for its session to end.
        settings.put("group.instance.id", "only");
        settings.put("heartbeat.interval.ms", "500");
        settings.put("transaction.timeout.ms", "6000");
        settings.put("commit.interval.ms", "300");
        settings.put("repartition.purge.interval.ms", "500");
        settings.put("reconnect.backoff.max.ms", "200");
        settings.put("retry.backoff.max.ms", "200");

        var streams = new KafkaStreams(builder.build(), settings);
        // No thread is replaced: an error that Kafka Streams cannot handle is one that the test must see.
        streams.setUncaughtExceptionHandler(error -> {
            error.printStackTrace();
            Runtime.getRuntime().halt(1);
            return null;
        });
        Runtime.getRuntime().addShutdownHook(new Thread(streams::close));
        streams.start();
    }
}
