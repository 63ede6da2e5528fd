-- A read as an application with row-level security sends it.
\set aid random(1, 100000 * :scale)
\set tenant random(1, 1000)
BEGIN;
SELECT set_config('app.tenant', :tenant, true);
SELECT abalance FROM pgbench_accounts WHERE aid = :aid;
COMMIT;
