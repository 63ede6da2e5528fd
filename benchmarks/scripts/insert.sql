\set amount random(1, 5000)
INSERT INTO orders (amount) VALUES (:amount);
