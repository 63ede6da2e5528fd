-- pgbench -S, from clients that each have an application_name of their own. Needs -D named=0.
\if :named = 0
SELECT set_config('application_name', 'client ' || :client_id, false);
\set named 1
\endif
\set aid random(1, 100000 * :scale)
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
