-- The rows of orders.sql, for MariaDB. {rows} is their number.
SET time_zone = '+00:00';
CREATE TABLE orders (
  id bigint PRIMARY KEY, customer_id integer NOT NULL, status varchar(16) NOT NULL, region char(4),
  amount numeric(12,2), weight double precision, paid boolean, ship_date date,
  created_at datetime(6) NOT NULL, updated_at timestamp(6) NULL, email varchar(64), note varchar(200));
INSERT INTO orders SELECT seq, (seq*7919) % 1000003, ELT(1+seq%4, 'new','paid','shipped','returned'), ELT(1+seq%3, 'EU','US','APAC'),
  (seq*37 % 1000000)/100.0, (seq*13 % 100000)/64e0, seq%5<>0, DATE'2024-01-01' + INTERVAL seq%700 DAY,
  TIMESTAMP'2024-01-01 00:00:00' + INTERVAL seq*6300000 MICROSECOND, TIMESTAMP'2024-01-02 00:00:00' + INTERVAL seq*6300000 MICROSECOND,
  CONCAT('user', seq*7919 % 1000003, '@example.com'), IF(seq%10<>0, CONCAT(MD5(seq), ' ', MD5(CONCAT('-', seq))), NULL)
FROM seq_1_to_{rows};
CREATE INDEX created_at ON orders(created_at);
