import java.util.Collection;
import java.util.List;
import java.util.Map;
import org.apache.kafka.common.config.ConfigDef;
import org.apache.kafka.connect.sink.SinkConnector;
import org.apache.kafka.connect.sink.SinkRecord;
import org.apache.kafka.connect.sink.SinkTask;

/** A sink for ../test_connect.py. It prints `read VALUE` for each record. */
public final class Lines extends SinkConnector {
    @Override public String version() { return "1"; }
    @Override public ConfigDef config() { return new ConfigDef(); }
    @Override public Class<Printer> taskClass() { return Printer.class; }
    @Override public List<Map<String, String>> taskConfigs(int most) { return List.of(Map.of("topics", "numbers")); }
    @Override public void start(Map<String, String> settings) {}
    @Override public void stop() {}

    public static final class Printer extends SinkTask {
        @Override public String version() { return "1"; }
        @Override public void start(Map<String, String> settings) {}
        @Override public void stop() {}

        @Override
        public void put(Collection<SinkRecord> records) {
            records.forEach(record -> System.out.println("read " + record.value()));
        }
    }
}
