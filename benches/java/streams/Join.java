import com.fasterxml.jackson.databind.ObjectMapper;
import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.UncheckedIOException;
import java.util.Map;
import java.util.Properties;
import java.util.concurrent.CompletableFuture;
import java.util.concurrent.TimeUnit;
import org.apache.kafka.common.serialization.Serdes;
import org.apache.kafka.streams.KafkaStreams;
import org.apache.kafka.streams.StreamsBuilder;
import org.apache.kafka.streams.StreamsConfig;
import org.apache.kafka.streams.TopologyConfig;
import org.apache.kafka.streams.kstream.Consumed;
import org.apache.kafka.streams.kstream.Produced;

/**
 * Keeps a topic equal to the join of two others. A line of input starts a job, and is answered with the time at which
 * that began to run. The next line stops it.
 */
public class Join {
    record Job(String orders, String customers, String output, Map<String, String> settings) {}

    record Order(long id, long customer, long cents, String status, String product, long placed) {}

    record Customer(long id, String name, String city) {}

    record Joined(
            long id, long customer, long cents, String status, String product, long placed, String name, String city) {}

    static final ObjectMapper JSON = new ObjectMapper();

    public static void main(String[] args) throws Exception {
        var requests = new BufferedReader(new InputStreamReader(System.in));
        for (String line; (line = requests.readLine()) != null; ) {
            try (var streams = build(JSON.readValue(line, Job.class))) {
                var running = new CompletableFuture<Long>();
                streams.setStateListener((state, old) -> {
                    if (state == KafkaStreams.State.RUNNING) {
                        running.complete(System.currentTimeMillis());
                    }
                });
                System.gc();
                streams.start();
                System.out.println(running.get(2, TimeUnit.MINUTES));
                requests.readLine();
            }
            System.out.println("null");
        }
    }

    /** Values stay as bytes, so that the stores and the internal topics never parse or print them. */
    static KafkaStreams build(Job job) {
        var config = new StreamsConfig(job.settings);
        var builder = new StreamsBuilder(new TopologyConfig(config));
        var orders = builder.table(job.orders, Consumed.with(Serdes.String(), Serdes.ByteArray()));
        var customers = builder.table(job.customers, Consumed.with(Serdes.String(), Serdes.ByteArray()));
        orders.join(customers, (byte[] order) -> Long.toString(parse(order, Order.class).customer), Join::join)
                .toStream()
                .to(job.output, Produced.with(Serdes.String(), Serdes.ByteArray()));
        var properties = new Properties();
        properties.putAll(job.settings);
        return new KafkaStreams(builder.build(properties), config);
    }

    static byte[] join(byte[] order, byte[] customer) {
        var o = parse(order, Order.class);
        var c = parse(customer, Customer.class);
        try {
            return JSON.writeValueAsBytes(
                    new Joined(o.id, o.customer, o.cents, o.status, o.product, o.placed, c.name, c.city));
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }

    static <T> T parse(byte[] json, Class<T> type) {
        try {
            return JSON.readValue(json, type);
        } catch (IOException error) {
            throw new UncheckedIOException(error);
        }
    }
}
