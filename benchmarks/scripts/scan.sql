-- About 5 ms of the server's CPU.
\set aid random(1, 900000)
SELECT sum(abalance) FROM pgbench_accounts WHERE aid BETWEEN :aid AND :aid::int + 25000;
