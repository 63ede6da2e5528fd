\set amount random(1, 5000)
BEGIN;
INSERT INTO orders (amount) VALUES (:amount);
COMMIT;
