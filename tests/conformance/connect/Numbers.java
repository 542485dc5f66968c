import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.data.Schema;
import org.apache.kafka.connect.source.SourceConnector;
import org.apache.kafka.connect.source.SourceRecord;
import org.apache.kafka.connect.source.SourceTask;

/** A source for ../test_connect.py. It counts into the topic `numbers`, from the position that Connect has stored. */
public final class Numbers extends SourceConnector {
    @Override public String version() { return "1"; }
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public Class<Counter> taskClass() { return Counter.class; }
    @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(Map.of()); }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}

    public static final class Counter extends SourceTask {
        private static final Map<String, String> SOURCE = Map.of("source", "counter");
        private long next;

        @Override public String version() { return "1"; }
        @Override public void stop() {}

        @Override
        public void start(Map<String, String> settings) {
            var position = context.offsetStorageReader().offset(SOURCE);
            next = position == null ? 0 : (Long) position.get("next");
        }

        @Override
        public List<SourceRecord> poll() throws InterruptedException {
            Thread.sleep(20);
            long number = next++;
            return List.of(new SourceRecord(SOURCE, Map.of("next", next), "numbers", Schema.INT64_SCHEMA, number));
        }
    }
}
