import java.io.StringReader;
import java.io.StringWriter;
import java.math.BigDecimal;
import java.nio.charset.StandardCharsets;
import java.nio.file.Files;
import java.nio.file.Path;
import java.sql.*;
import java.time.*;
import java.util.*;
import java.util.concurrent.*;
import org.postgresql.PGConnection;
import org.postgresql.util.PGInterval;
import org.postgresql.util.PGobject;

/** PostgreSQL's JDBC driver, against the server that the PG* variables name. */
public class JdbcTest {
    interface Test {
        void run(Connection db) throws Exception;
    }

    public static void main(String[] arguments) throws Exception {
        var tests = new TreeMap<String, Test>(Map.of(
                "parameters", JdbcTest::parameters,
                "error and rollback", JdbcTest::errorAndRollback,
                "types", JdbcTest::types,
                "batch and fetch size", JdbcTest::batchAndFetchSize,
                "copy", JdbcTest::copy,
                "cancel", JdbcTest::cancel,
                "metadata", JdbcTest::metadata,
                "subscribe", JdbcTest::subscribe,
                "subscribe by copy", JdbcTest::subscribeByCopy));
        var failures = 0;
        for (var test : tests.entrySet()) {
            try (var db = connect()) {
                execute(db, "DROP TABLE IF EXISTS java_stock");
                execute(db, "CREATE TABLE java_stock (sku varchar(9) PRIMARY KEY, qty integer DEFAULT 0)");
                execute(db, "INSERT INTO java_stock VALUES (?, ?), ('limes', 2)", "figs", 9);
                test.getValue().run(db);
                System.out.println("ok: " + test.getKey());
            } catch (Exception | AssertionError failure) {
                System.out.println("FAILED: " + test.getKey());
                failure.printStackTrace(System.out);
                failures++;
            }
        }
        System.exit(failures);
    }

    static void parameters(Connection db) throws Exception {
        // From its fifth run, the driver prepares a statement on the server and asks for binary values.
        try (var select = db.prepareStatement("SELECT sku, qty FROM java_stock WHERE qty > ?")) {
            for (var qty = 10; qty < 30; qty++) {
                equal(execute(db, "UPDATE java_stock SET qty = qty + ?", 1), 2);
                select.setInt(1, qty - 1);
                equal(rows(select.executeQuery(), "sku", "qty"), "figs " + qty);
            }
        }
        try (var insert = db.prepareStatement("INSERT INTO java_stock (sku) VALUES ('pears')", new String[] {"qty"})) {
            insert.executeUpdate();
            equal(rows(insert.getGeneratedKeys(), "qty"), "0");
        }
    }

    static void errorAndRollback(Connection db) throws Exception {
        db.setAutoCommit(false);
        execute(db, "DELETE FROM java_stock WHERE sku = ?", "limes");
        var savepoint = db.setSavepoint();
        equal(sqlState(() -> execute(db, "INSERT INTO java_stock VALUES (?, 1)", "figs")), "23505");
        equal(sqlState(() -> skus(db)), "25P02");
        db.rollback(savepoint);
        equal(skus(db), "figs");
        db.rollback();
        equal(skus(db), "figs, limes");
    }

    static void types(Connection db) throws Exception {
        var json = new PGobject();
        json.setType("json");
        json.setValue("{\"a\":[1,\"two\",null]}");
        Object[][] values = {
            {"boolean", true},
            {"smallint", (short) -32768},
            {"integer", Integer.MAX_VALUE},
            {"bigint", Long.MIN_VALUE},
            {"numeric", new BigDecimal("-12345678901234567890.000123")},
            {"real", 0.1f},
            {"double precision", 0.1},
            {"text", "it's \\ \ud83c\udf4b\n"},
            {"varchar(5)", "007"},
            {"date", LocalDate.of(1999, 12, 31)},
            {"date", java.sql.Date.valueOf("1999-12-31")},
            {"timestamp", LocalDateTime.parse("2024-02-29T13:05:00.123456")},
            {"timestamp", Timestamp.valueOf("2024-02-29 13:05:00.123456")},
            {"timestamptz", OffsetDateTime.parse("1969-07-20T20:17:40Z")},
            {"json", json},
        };
        // A threshold of 0 keeps to text, and -1 starts with binary.
        for (var threshold : List.of(0, -1)) {
            for (var pair : values) {
                try (var own = connect()) {
                    own.unwrap(PGConnection.class).setPrepareThreshold(threshold);
                    execute(db, "DROP TABLE IF EXISTS java_kinds");
                    execute(db, "CREATE TABLE java_kinds (id integer PRIMARY KEY, v " + pair[0] + ")");
                    execute(own, "INSERT INTO java_kinds VALUES (1, ?), (2, ?)", pair[1], null);
                    var rows = own.prepareStatement("SELECT v FROM java_kinds ORDER BY id").executeQuery();
                    rows.next();
                    equal(rows.getObject(1, pair[1].getClass()), pair[1]);
                    rows.next();
                    equal(rows.getObject(1), null);
                }
            }
        }
        var span = db.createStatement().executeQuery("SELECT interval '14 months 3 days 4.5 seconds'");
        span.next();
        equal(span.getObject(1), new PGInterval(1, 2, 3, 0, 0, 4.5));
    }

    static void batchAndFetchSize(Connection db) throws Exception {
        db.setAutoCommit(false);
        var insert = db.prepareStatement("INSERT INTO java_stock VALUES (?, ?)");
        for (var qty = 0; qty < 300; qty++) {
            insert.setString(1, "sku" + qty);
            insert.setInt(2, qty);
            insert.addBatch();
        }
        equal(Arrays.stream(insert.executeBatch()).sum(), 300);
        db.commit();
        var select = db.prepareStatement("SELECT sku FROM java_stock");
        select.setFetchSize(7);
        equal(rows(select.executeQuery(), "sku").split(", ").length, 302);
    }

    static void copy(Connection db) throws Exception {
        var copier = db.unwrap(PGConnection.class).getCopyAPI();
        equal(copier.copyIn("COPY java_stock FROM STDIN (FORMAT csv)", new StringReader("\"a,b\",\n")), 1L);
        var out = new StringWriter();
        copier.copyOut("COPY (SELECT * FROM java_stock ORDER BY sku) TO STDOUT", out);
        equal(out.toString(), "a,b\t\\N\nfigs\t9\nlimes\t2\n");
    }

    static void cancel(Connection db) throws Exception {
        var statement = db.createStatement();
        statement.setQueryTimeout(1);
        equal(sqlState(() -> statement.executeQuery(Files.readString(Path.of("../endless.sql")))), "57014");
        equal(skus(db), "figs, limes");
    }

    static void metadata(Connection db) throws Exception {
        execute(db, "CREATE INDEX java_by_qty ON java_stock (qty, sku)");
        var about = db.getMetaData();
        equal(db.getSchema(), "public");
        equal(about.getMaxTableNameLength() >= 63, true);
        equal(rows(about.getSchemas(), "TABLE_SCHEM"), "information_schema, pg_catalog, public");
        equal(rows(about.getCatalogs(), "TABLE_CAT").contains(db.getCatalog()), true);
        var tables = about.getTables(null, "public", "java\\_st%", new String[] {"TABLE", "VIEW"});
        equal(rows(tables, "TABLE_NAME", "TABLE_TYPE"), "java_stock TABLE");
        var columns = about.getColumns(null, "public", "java_stock", "%");
        equal(rows(columns, "COLUMN_NAME", "TYPE_NAME", "COLUMN_SIZE", "IS_NULLABLE", "COLUMN_DEF"),
                "sku varchar 9 NO null, qty int4 10 YES 0");
        var key = about.getPrimaryKeys(null, "public", "java_stock");
        equal(rows(key, "PK_NAME", "KEY_SEQ", "COLUMN_NAME"), "java_stock_pkey 1 sku");
        var indexes = about.getIndexInfo(null, "public", "java_stock", false, true);
        equal(rows(indexes, "INDEX_NAME", "COLUMN_NAME", "ASC_OR_DESC"),
                "java_stock_pkey sku A, java_by_qty qty A, java_by_qty sku A");
        equal(rows(about.getImportedKeys(null, "public", "java_stock"), "FK_NAME"), "");
        equal(rows(about.getTypeInfo(), "TYPE_NAME", "DATA_TYPE").contains("int8 " + Types.BIGINT), true);

        var result = db.prepareStatement("SELECT qty AS n FROM java_stock").getMetaData();
        equal(List.of(result.getColumnLabel(1), result.getColumnTypeName(1), result.isAutoIncrement(1)),
                List.of("n", "int4", false));
    }

    static void subscribe(Connection db) throws Exception {
        try (var watcher = connect()) {
            watcher.setAutoCommit(false);
            var statement = watcher.prepareStatement("SUBSCRIBE SELECT sku, qty FROM java_stock WHERE qty > ?");
            statement.setInt(1, 5);
            statement.setFetchSize(1);
            var events = statement.executeQuery();
            expectEvents(db, () -> events.next() ? cells(events, "event", "sku", "qty") : "the end");
        }
    }

    static void subscribeByCopy(Connection db) throws Exception {
        try (var watcher = connect()) {
            var copier = watcher.unwrap(PGConnection.class).getCopyAPI();
            var lines = copier.copyOut("COPY (SUBSCRIBE SELECT sku, qty FROM java_stock WHERE qty > 5) TO STDOUT");
            expectEvents(db, () -> {
                var cells = new String(lines.readFromCopy(), StandardCharsets.UTF_8).strip().split("\t");
                return String.join(" ", cells[0], cells[3], cells[4]).replace("\\N", "null");
            });
        }
    }

    static void expectEvents(Connection db, Callable<String> next) throws Exception {
        equal(next.call(), "insert figs 9");
        equal(next.call(), "ready null null");
        execute(db, "UPDATE java_stock SET qty = 6 WHERE sku = 'figs'");
        equal(next.call(), "update figs 6");
        equal(next.call(), "commit null null");
    }

    static Connection connect() throws SQLException {
        var variables = System.getenv();
        var properties = new Properties();
        for (var name : List.of("user", "password", "sslmode", "sslrootcert")) {
            var value = variables.get("PG" + name.toUpperCase(Locale.ROOT));
            if (value != null) {
                properties.setProperty(name, value);
            }
        }
        var place = variables.get("PGHOST") + ":" + variables.get("PGPORT") + "/" + variables.get("PGDATABASE");
        return DriverManager.getConnection("jdbc:postgresql://" + place, properties);
    }

    static int execute(Connection db, String sql, Object... values) throws SQLException {
        try (var statement = db.prepareStatement(sql)) {
            for (var place = 0; place < values.length; place++) {
                statement.setObject(place + 1, values[place]);
            }
            return statement.executeUpdate();
        }
    }

    static String skus(Connection db) throws SQLException {
        return rows(db.createStatement().executeQuery("SELECT sku FROM java_stock ORDER BY sku"), "sku");
    }

    static String rows(ResultSet rows, String... columns) throws SQLException {
        var all = new StringJoiner(", ");
        while (rows.next()) {
            all.add(cells(rows, columns));
        }
        return all.toString();
    }

    static String cells(ResultSet row, String... columns) throws SQLException {
        var all = new StringJoiner(" ");
        for (var column : columns) {
            all.add(row.getString(column));
        }
        return all.toString();
    }

    static String sqlState(Callable<?> action) throws Exception {
        try {
            return "no error, but " + action.call();
        } catch (SQLException error) {
            return error.getSQLState();
        }
    }

    static void equal(Object found, Object expected) {
        if (!Objects.equals(found, expected)) {
            throw new AssertionError("expected " + expected + ", found " + found);
        }
    }
}
