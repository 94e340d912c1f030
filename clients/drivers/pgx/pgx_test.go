// Package pgxtest runs pgx against the server that the PG* variables name.
package pgxtest

import (
	"context"
	"errors"
	"fmt"
	"os"
	"reflect"
	"strings"
	"testing"
	"time"

	"github.com/jackc/pgx/v5"
	"github.com/jackc/pgx/v5/pgconn"
	"github.com/jackc/pgx/v5/pgtype"
)

var ctx = context.Background()

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func equal(t *testing.T, got, want any) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		t.Fatalf("got %#v, want %#v", got, want)
	}
}

func sqlState(err error) string {
	var refusal *pgconn.PgError
	if errors.As(err, &refusal) {
		return refusal.Code
	}
	return fmt.Sprint(err)
}

func connect(t *testing.T) *pgx.Conn {
	db := must(pgx.Connect(ctx, ""))
	t.Cleanup(func() { db.Close(ctx) })
	return db
}

func withStock(t *testing.T) *pgx.Conn {
	db := connect(t)
	must(db.Exec(ctx, "CREATE TABLE go_stock (sku text PRIMARY KEY, qty integer NOT NULL)"))
	t.Cleanup(func() { must(connect(t).Exec(ctx, "DROP TABLE go_stock")) })
	must(db.Exec(ctx, "INSERT INTO go_stock VALUES ($1, $2), ('limes', 2)", "figs", 9))
	return db
}

func column[T any](db *pgx.Conn, sql string, values ...any) []T {
	return must(pgx.CollectRows(must(db.Query(ctx, sql, values...)), pgx.RowTo[T]))
}

func TestParameters(t *testing.T) {
	db := withStock(t)
	// pgx prepares a statement once, and then runs it by name.
	for qty := 10; qty < 30; qty++ {
		equal(t, must(db.Exec(ctx, "UPDATE go_stock SET qty = qty + $1", 1)).RowsAffected(), int64(2))
		equal(t, column[int](db, "SELECT qty FROM go_stock WHERE sku = $1 LIMIT $2", "figs", 5), []int{qty})
	}
	equal(t, column[string](db, "SELECT sku FROM go_stock WHERE qty = ANY($1)", []int{1, 22}), []string{"limes"})
}

func TestErrorAndRollback(t *testing.T) {
	db := withStock(t)
	tx := must(db.Begin(ctx))
	must(tx.Exec(ctx, "DELETE FROM go_stock WHERE sku = $1", "limes"))
	_, err := tx.Exec(ctx, "INSERT INTO go_stock VALUES ($1, 1)", "figs")
	equal(t, sqlState(err), "23505")
	equal(t, tx.Rollback(ctx), nil)
	equal(t, column[int](db, "SELECT count(*) FROM go_stock"), []int{2})
}

func TestTypes(t *testing.T) {
	db := connect(t)
	values := map[string]any{
		"boolean":          true,
		"smallint":         int16(-32768),
		"integer":          int32(2147483647),
		"bigint":           int64(-9223372036854775808),
		"numeric":          "-12345678901234567890.000123",
		"real":             float32(0.1),
		"double precision": 0.1,
		"text":             "it's \\ 🍋\n",
		"varchar(5)":       "007",
		"date":             time.Date(1999, 12, 31, 0, 0, 0, 0, time.UTC),
		"timestamp":        time.Date(2024, 2, 29, 13, 5, 0, 123456000, time.UTC),
		"timestamptz":      time.Date(1969, 7, 20, 20, 17, 40, 0, time.UTC),
		"json":             `{"a":[1,"two",null]}`,
	}
	// The first has binary values, and the others text.
	modes := []pgx.QueryExecMode{pgx.QueryExecModeDescribeExec, pgx.QueryExecModeExec, pgx.QueryExecModeSimpleProtocol}
	for kind, value := range values {
		for _, mode := range modes {
			t.Run(kind+" by "+mode.String(), func(t *testing.T) {
				must(db.Exec(ctx, "CREATE TABLE go_kinds (id integer PRIMARY KEY, v "+kind+")"))
				defer db.Exec(ctx, "DROP TABLE go_kinds")
				must(db.Exec(ctx, "INSERT INTO go_kinds VALUES (1, $1), (2, $2)", mode, value, nil))
				target := reflect.New(reflect.TypeOf(value))
				equal(t, db.QueryRow(ctx, "SELECT v FROM go_kinds WHERE id = 1", mode).Scan(target.Interface()), nil)
				found := target.Elem().Interface()
				if instant, isTime := found.(time.Time); isTime {
					found = instant.UTC()
				}
				equal(t, found, value)
				equal(t, column[any](db, "SELECT v FROM go_kinds WHERE id = 2", mode), []any{nil})
			})
		}
	}
	span := pgtype.Interval{Months: 14, Days: 2, Microseconds: 3000004, Valid: true}
	for _, mode := range modes {
		equal(t, column[pgtype.Interval](db, "SELECT $1::interval", mode, span), []pgtype.Interval{span})
	}
}

func TestBatchIsAllOrNothing(t *testing.T) {
	db := withStock(t)
	insert := func(skus ...string) error {
		batch := &pgx.Batch{}
		for _, sku := range skus {
			batch.Queue("INSERT INTO go_stock VALUES ($1, $2)", sku, 0)
		}
		return db.SendBatch(ctx, batch).Close()
	}
	equal(t, insert("pears", "plums"), nil)
	equal(t, sqlState(insert("dates", "figs", "sloes")), "23505")
	equal(t, column[string](db, "SELECT sku FROM go_stock WHERE qty = 0 ORDER BY 1"), []string{"pears", "plums"})
}

func TestCopy(t *testing.T) {
	db := withStock(t)
	rows := pgx.CopyFromRows([][]any{{1, "a,b"}, {3, "c"}})
	equal(t, must(db.CopyFrom(ctx, pgx.Identifier{"public", "go_stock"}, []string{"qty", "sku"}, rows)), int64(2))
	var out strings.Builder
	must(db.PgConn().CopyTo(ctx, &out, "COPY (SELECT * FROM go_stock ORDER BY qty) TO STDOUT (FORMAT csv)"))
	equal(t, out.String(), "\"a,b\",1\nlimes,2\nc,3\nfigs,9\n")
}

func TestCancel(t *testing.T) {
	db, ended := connect(t), make(chan error, 1)
	go func() {
		_, err := db.Exec(ctx, string(must(os.ReadFile("../endless.sql"))))
		ended <- err
	}()
	// A request that comes before the query has started does nothing.
	for time.Sleep(200 * time.Millisecond); len(ended) == 0; time.Sleep(200 * time.Millisecond) {
		equal(t, db.PgConn().CancelRequest(ctx), nil)
	}
	equal(t, sqlState(<-ended), "57014")
	equal(t, db.Ping(ctx), nil)
}

func TestSubscribe(t *testing.T) {
	db, watcher := withStock(t), connect(t)
	rows := must(watcher.Query(ctx, "SUBSCRIBE SELECT sku, qty FROM go_stock WHERE qty > $1", 5))
	next := func() []any {
		for rows.Next() {
			if row := must(rows.Values()); row[0] != "commit" {
				return []any{row[0], row[3], row[4]}
			}
		}
		return []any{sqlState(rows.Err())}
	}
	equal(t, next(), []any{"insert", "figs", int32(9)})
	equal(t, next(), []any{"ready", nil, nil})
	must(db.Exec(ctx, "UPDATE go_stock SET qty = 6 WHERE sku = 'figs'"))
	equal(t, next(), []any{"update", "figs", int32(6)})
	equal(t, watcher.PgConn().CancelRequest(ctx), nil)
	equal(t, next(), []any{"57014"})
}
