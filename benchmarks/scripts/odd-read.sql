-- Quick, until troublemaker.sql locks its table or makes it sleep.
SELECT pg_sleep(seconds) FROM nap;
