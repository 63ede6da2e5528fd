-- A request that calls another service between its read and its write.
\set aid random(1, 100000 * :scale)
\set delta random(-5000, 5000)
BEGIN;
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
\sleep 200 ms
WITH moved AS (UPDATE pgbench_accounts SET abalance = abalance + :delta WHERE aid = :aid)
  INSERT INTO pgbench_history (aid, delta) VALUES (:aid, :delta);
COMMIT;
