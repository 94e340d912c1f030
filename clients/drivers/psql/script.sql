-- Its output is in expected.txt, which is also what PostgreSQL 15 prints.
CREATE TABLE psql_stock (
    sku varchar(9) PRIMARY KEY, qty integer NOT NULL DEFAULT 0, price numeric(6,2), seen timestamptz DEFAULT now()
);
CREATE INDEX psql_by_price ON psql_stock (price, qty);
CREATE VIEW psql_low AS SELECT qty FROM psql_stock WHERE qty < 5;
-- PostgreSQL answers this one with a count of rows.
\set QUIET on
CREATE MATERIALIZED VIEW psql_totals AS SELECT qty, count(*) AS skus FROM psql_stock GROUP BY qty;
\set QUIET off
INSERT INTO psql_stock VALUES ('figs', 9, 1.25, '2024-03-01 10:00:00+02'), ('limes', DEFAULT, NULL, NULL);
\set sku figs
SELECT * FROM psql_stock WHERE sku = :'sku';

BEGIN;
DELETE FROM psql_stock WHERE qty = 0;
INSERT INTO psql_stock (sku) VALUES ('figs');
SELECT 1;
ROLLBACK;
SELECT * FROM psql_nothing;

\copy psql_stock (sku, qty) FROM stdin WITH (FORMAT csv)
"a,b",3
\.
COPY (SELECT sku, qty, price FROM psql_stock ORDER BY sku) TO STDOUT WITH (FORMAT csv, HEADER);

\dt psql_*
\dv psql_*
\dm psql_*
\di psql_*
\d psql_stock
\d psql_low
\d psql_totals
\d psql_by_price
\df
