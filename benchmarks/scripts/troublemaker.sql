\sleep 700 ms
BEGIN;
LOCK nap;
\sleep 300 ms
COMMIT;
\sleep 700 ms
UPDATE nap SET seconds = 0.3;
\sleep 100 ms
UPDATE nap SET seconds = 0;
