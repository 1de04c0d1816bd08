-- Records postgres.tsv: the kind, the value's rank under ORDER BY (0 if no order is promised), its cell and its text.
-- psql -XAtq -F $'\t' -v samples=12 -f postgres.sql > postgres.tsv
SET TimeZone = 'UTC';
SET DateStyle = 'ISO';
SET IntervalStyle = 'postgres';
SET seed = 0.5;
CREATE TEMP VIEW sample AS SELECT n, random() - 0.5 AS a, random() - 0.5 AS b, random() - 0.5 AS c FROM generate_series(1, :samples) n;

SELECT 'decimal', dense_rank() OVER (ORDER BY v), encode(numeric_send(v), 'hex'), v FROM (
  SELECT unnest('{0,0.000,1,1.00,-1,-1.5,-0.5,0.0001,0.00001,9999,10000,1e-30,1e30,-1e30,NaN,Infinity,-Infinity,
    9223372036854775807,9223372036854775808,-9223372036854775808,-9223372036854775808.5,-9223372036854775809,
    18446744073709551615,18446744073709551615.5,18446744073709551616,-18446744073709551616}'::numeric[])
  UNION ALL SELECT round(a::numeric * 10::numeric ^ (b * 60)::int, (c * 40)::int + 15) FROM sample) t(v);
SELECT 'float', dense_rank() OVER (ORDER BY v), encode(float8send(v), 'hex'), v FROM (
  SELECT unnest('{0,-0,0.1,-1.5,23254221784402.5625,1e14,1e15,0.0001,0.00001,5e-324,1.7976931348623157e308,NaN,Infinity,-Infinity}'::float8[])
  UNION ALL SELECT a * 10 ^ (b * 28) FROM sample) t(v);
SELECT 'real', dense_rank() OVER (ORDER BY v), encode(float4send(v), 'hex'), v
  FROM unnest('{0,-0,0.1,123456,2097152.25,1234567,1e-5,3.4028235e38,NaN,-Infinity}'::float4[]) v;
SELECT 'date', dense_rank() OVER (ORDER BY v), encode(date_send(v), 'hex'), v FROM (
  SELECT unnest('{2000-01-01,1900-03-01,0001-01-01,0001-02-29 BC,4714-11-24 BC,5874897-12-31,infinity,-infinity}'::date[])
  UNION ALL SELECT date '2000-01-01' + (a * 4e6)::int FROM sample) t(v);
SELECT 'time', dense_rank() OVER (ORDER BY v), encode(time_send(v), 'hex'), v
  FROM unnest('{00:00,00:00:00.000001,08:30:10,08:30:10.5,24:00}'::time[]) v;
CREATE TEMP TABLE moment(v) AS
  SELECT unnest('{1999-12-31 23:59:59.999999,2000-01-01,4714-11-24 BC,294276-12-31 23:59:59.999999,infinity,-infinity}'::timestamp[])
  UNION ALL SELECT timestamp '2000-01-01' + a * interval '4000000 days' FROM sample;
SELECT 'timestamp', dense_rank() OVER (ORDER BY v), encode(timestamp_send(v), 'hex'), v FROM moment;
SELECT 'timestamptz', dense_rank() OVER (ORDER BY v), encode(timestamptz_send(v), 'hex'), v::timestamptz FROM moment;
SELECT 'interval', 0, encode(interval_send(v), 'hex'), v FROM (
  SELECT unnest('{0,1 mon,30 days,-1 day,1 year -1 day +01:00,-1 year +1 day -00:00:00.5,100:00}'::interval[])
  UNION ALL SELECT make_interval(months => (a * 40)::int, days => (b * 4)::int, secs => c * 1e6) FROM sample) t(v);
SELECT 'uuid', 1, encode(uuid_send(v), 'hex'), v FROM (SELECT md5('a')::uuid) t(v);
SELECT 'bytes', dense_rank() OVER (ORDER BY v), encode(v, 'hex'), v
  FROM unnest(ARRAY['', '\x00', '\x0000', '\x0001', '\x00ff', '\x01', '\xff']::bytea[]) v;
SELECT 'text[]', 0, encode(array_send(v), 'hex'), v FROM (VALUES
  ('{}'::text[]), (ARRAY['', NULL, 'null', 'a b', 'x,y', '{', '"', '\', '表']), ('{{a,b,c},{d,NULL,f}}'),
  ('[0:1][-3:-3]={{a},{b}}')) t(v);
SELECT 'bytes[]', 0, encode(array_send(v), 'hex'), v FROM (SELECT ARRAY['\x00ff', '']::bytea[]) t(v);
SELECT 'timestamptz[]', 0, encode(array_send(v), 'hex'), v FROM (SELECT '{2031-03-01,infinity}'::timestamptz[]) t(v);
