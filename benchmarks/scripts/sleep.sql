-- 5 ms that cost no CPU, as on a server with cores to spare.
SELECT pg_sleep(0.005);
