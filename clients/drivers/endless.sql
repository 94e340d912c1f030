-- Runs until it is cancelled: it tests each of 10^14 rows.
WITH digits (n) AS (VALUES (0), (1), (2), (3), (4), (5), (6), (7), (8), (9)),
    hundred (n) AS (SELECT 10 * tens.n + ones.n FROM digits tens, digits ones)
SELECT count(*) FROM hundred a, hundred b, hundred c, hundred d, hundred e, hundred f, hundred g
WHERE a.n + b.n + c.n + d.n + e.n + f.n + g.n < 0
