-- Needs -D table=NAME, and so the simple protocol.
\set id random(1, 1000)
UPDATE :table SET n = n + 1 WHERE id = :id;
SELECT n FROM :table WHERE id = :id;
