-- The reads behind one page of an application: look-ups, joins, short lists and small sums, and now and then a report.
\set aid random(1, 990000)
\set other random(1, 990000)
\set tid random(1, 100)
\set bid random(1, 10)
\set dice random(1, 20)
SELECT 1;
SELECT * FROM pgbench_accounts WHERE aid = :aid;
SELECT a.abalance, b.bbalance FROM pgbench_accounts a JOIN pgbench_branches b USING (bid) WHERE a.aid = :aid;
SELECT tid, tbalance FROM pgbench_tellers WHERE bid = :bid ORDER BY tbalance DESC, tid LIMIT 5;
SELECT aid, abalance FROM pgbench_accounts WHERE aid > :other ORDER BY aid LIMIT 20;
SELECT EXISTS (SELECT FROM pgbench_tellers WHERE tid = :tid AND tbalance >= 0);
SELECT aid, filler FROM pgbench_accounts WHERE aid IN (:aid, :other, :tid);
SELECT count(*), max(abalance) FROM pgbench_accounts WHERE aid BETWEEN :aid AND :aid::int + 50;
SELECT json_build_object('branch', bid, 'balance', bbalance, 'at', now()) FROM pgbench_branches WHERE bid = :bid;
SELECT coalesce(sum(tbalance), 0) FROM pgbench_tellers WHERE bid = :bid;
\if :dice = 1
SELECT bid, avg(abalance) FROM pgbench_accounts WHERE aid BETWEEN :other AND :other::int + 8000 GROUP BY bid;
\endif
