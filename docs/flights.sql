-- The README's live join. Run it from the top of a clone: keyfold sql --watch -f docs/flights.sql
CREATE TABLE IF NOT EXISTS airlines (carrier text PRIMARY KEY, name text);
CREATE TABLE IF NOT EXISTS flights (
    carrier text, flight integer, day integer, origin text, dest text, dep_delay integer,
    PRIMARY KEY (carrier, flight, day)
);

INSERT INTO airlines SELECT carrier, name FROM 'docs/airlines.csv' ON CONFLICT DO NOTHING;
INSERT INTO flights
SELECT carrier, flight, day, origin, dest, dep_delay FROM 'docs/flights-two-days.csv' ON CONFLICT DO NOTHING;

SELECT name, count(*) AS flights, sum(dep_delay) AS minutes_late, max(dep_delay) AS worst
FROM flights JOIN airlines USING (carrier) GROUP BY name ORDER BY flights DESC LIMIT 6;
