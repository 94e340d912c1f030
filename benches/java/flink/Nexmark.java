import java.io.BufferedReader;
import java.io.IOException;
import java.io.InputStreamReader;
import java.io.PrintWriter;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;
import java.util.concurrent.CopyOnWriteArrayList;
import java.util.concurrent.CountDownLatch;
import java.util.concurrent.TimeUnit;
import java.util.concurrent.atomic.AtomicLong;
import org.apache.flink.api.common.functions.OpenContext;
import org.apache.flink.api.common.functions.RichFlatMapFunction;
import org.apache.flink.api.common.functions.util.ListCollector;
import org.apache.flink.api.connector.sink2.SinkWriter;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.formats.common.TimestampFormat;
import org.apache.flink.formats.json.JsonParserRowDataDeserializationSchema;
import org.apache.flink.shaded.jackson2.com.fasterxml.jackson.databind.ObjectMapper;
import org.apache.flink.streaming.api.environment.StreamExecutionEnvironment;
import org.apache.flink.table.api.Schema;
import org.apache.flink.table.api.bridge.java.StreamTableEnvironment;
import org.apache.flink.table.data.RowData;
import org.apache.flink.table.runtime.typeutils.InternalTypeInfo;
import org.apache.flink.table.types.logical.RowType;
import org.apache.flink.table.types.logical.utils.LogicalTypeParser;
import org.apache.flink.types.Row;
import org.apache.flink.types.RowKind;
import org.apache.flink.util.Collector;

/** Runs each line of its input as a Flink SQL job on a mini cluster, and answers with the seconds that it took. */
public class Nexmark {
    /** The result's changes are written to {@code output}, if there is one, once the clock has stopped. */
    record Job(String sql, List<Table> tables, boolean parseFirst, Map<String, String> settings, String output) {}

    /** {@code file} has a line of JSON for each event, and {@code type} names the fields to read. */
    record Table(String name, String type, String file) {}

    static final ObjectMapper JSON = new ObjectMapper();

    // The cluster is in this process, so its tasks reach these directly.
    static final Map<String, List<?>> events = new ConcurrentHashMap<>();
    static final List<List<Row>> changes = new CopyOnWriteArrayList<>();
    static final AtomicLong finished = new AtomicLong();
    static volatile CountDownLatch sinksOpen, go;

    public static void main(String[] args) throws IOException {
        var requests = new BufferedReader(new InputStreamReader(System.in));
        try {
            for (String line; (line = requests.readLine()) != null; ) {
                System.out.println(run(JSON.readValue(line, Job.class)));
            }
        } catch (Exception error) {
            error.printStackTrace();
        }
        System.exit(0);
    }

    static double run(Job job) throws Exception {
        var cluster = StreamExecutionEnvironment.getExecutionEnvironment(Configuration.fromMap(job.settings));
        var sql = StreamTableEnvironment.create(cluster);
        for (Table table : job.tables) {
            var type = (RowType) LogicalTypeParser.parse(table.type, Nexmark.class.getClassLoader());
            var source = new Source(table.name, type);
            int count = source.load(Path.of(table.file), job.parseFirst);
            var rows = cluster.fromSequence(0, count - 1).flatMap(source, InternalTypeInfo.of(type));
            var schema = Schema.newBuilder();
            sql.createTemporaryView(
                    table.name, rows, (type.getFieldIndex("id") < 0 ? schema : schema.primaryKey("id")).build());
        }
        sql.toChangelogStream(sql.sqlQuery(job.sql)).sinkTo(context -> new Sink());

        sinksOpen = new CountDownLatch(cluster.getParallelism());
        go = new CountDownLatch(1);
        var result = cluster.executeAsync().getJobExecutionResult();
        while (!sinksOpen.await(100, TimeUnit.MILLISECONDS) && !result.isDone()) {}
        // The other tasks compile their operators meanwhile.
        Thread.sleep(300);
        System.gc();
        long started = System.nanoTime();
        go.countDown();
        result.get();

        if (job.output != null) {
            writeChanges(job.output);
        }
        events.clear();
        changes.clear();
        return (finished.get() - started) / 1e9;
    }

    /** Each line is a weight and the row's cells. */
    static void writeChanges(String file) throws IOException {
        try (var out = new PrintWriter(file, StandardCharsets.UTF_8)) {
            for (Row row : changes.stream().flatMap(List::stream).toList()) {
                boolean comes = row.getKind() == RowKind.INSERT || row.getKind() == RowKind.UPDATE_AFTER;
                var cells = new HashMap<String, Object>();
                row.getFieldNames(true).forEach(name -> cells.put(name, row.getField(name)));
                out.println(JSON.writeValueAsString(List.of(comes ? 1 : -1, cells)));
            }
        }
    }

    /** Gives the event with each number, once the clock has started. */
    static class Source extends RichFlatMapFunction<Long, RowData> {
        final String table;
        final JsonParserRowDataDeserializationSchema format;
        transient List<?> loaded;

        Source(String table, RowType type) {
            this.table = table;
            format = new JsonParserRowDataDeserializationSchema(
                    type, InternalTypeInfo.of(type), false, false, TimestampFormat.SQL);
        }

        int load(Path file, boolean parseFirst) throws Exception {
            try (var lines = Files.lines(file)) {
                List<byte[]> json = lines.map(line -> line.getBytes(StandardCharsets.UTF_8)).toList();
                events.put(table, parseFirst ? parse(json) : json);
                return json.size();
            }
        }

        List<RowData> parse(List<byte[]> json) throws Exception {
            var rows = new ArrayList<RowData>();
            format.open(null);
            for (byte[] event : json) {
                format.deserialize(event, new ListCollector<>(rows));
            }
            return rows;
        }

        @Override
        public void open(OpenContext context) throws Exception {
            format.open(null);
            loaded = events.get(table);
        }

        @Override
        public void flatMap(Long number, Collector<RowData> out) throws Exception {
            go.await();
            Object event = loaded.get(number.intValue());
            if (event instanceof byte[] json) {
                format.deserialize(json, out);
            } else {
                out.collect((RowData) event);
            }
        }
    }

    /** Keeps the result's changes, and notes when they end. */
    static class Sink implements SinkWriter<Row> {
        final List<Row> rows = new ArrayList<>();

        Sink() {
            changes.add(rows);
            sinksOpen.countDown();
        }

        @Override
        public void write(Row row, Context context) {
            rows.add(row);
        }

        @Override
        public void flush(boolean endOfInput) {
            finished.accumulateAndGet(System.nanoTime(), Math::max);
        }

        @Override
        public void close() {}
    }
}
