DELETE FROM orders WHERE id IN (17, 4242);
INSERT INTO orders VALUES (10001, 'customer 1', 9.99);
UPDATE orders SET amount = amount + 0.01 WHERE id IN (5, 5000, 9999);
