CREATE TABLE orders (id int PRIMARY KEY, customer text NOT NULL, amount numeric(10, 2) NOT NULL);
INSERT INTO orders SELECT n, 'customer ' || n % 97, n % 1000 / 4.0 FROM generate_series(1, 10000) n;
ANALYZE orders;
