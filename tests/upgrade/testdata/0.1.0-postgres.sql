-- Written by version 0.1.0. Times are given in milliseconds from now.
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(3, false);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', '8d96390357c51fb240ec18b1a4687f27', 'Zoë', 1798591815549848, <time -1692>, <time -692>, 397627868259959841, NULL, NULL),
('1/exclusive', '3d8588d8d9671855b8430fcb759165e7', 'Zoë', 1798591815430176, <time -1817>, <time 598182>, 8370497354593705143, NULL, '{"v":1,"waiters":[{"id":"fc850647b3443c5ca92f882ac20d3594","owner":"waiter","since":<micros -1601>,"expires":<micros 2401>}]}'),
('1/forced', NULL, 'Zoë', 1798591815589943, <time -1651>, <time -1641>, 8312755867196310742, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591815609822, <time -1632>, <time -1621>, 7612903422931886386, NULL, NULL),
('1/permits', 'group:QESKFDTPU7RIZTLJ5MCPWCHOLZ', 'Zoë', 1798591815534013, <time -1707>, <time 598292>, 3357198071609554120, NULL, '{"v":1,"limit":3,"holders":[{"id":"8e77b357c0ecfa1acf483b79bf7c4c77","owner":"Zoë","token":1798591815515869,"acquired":<micros -1726>,"expires":<micros 598273>,"place":1},{"id":"50c8d21b1b02b9fb5abefcdfc7781683","owner":"Zoë","token":1798591815534013,"acquired":<micros -1707>,"expires":<micros 598292>,"place":2}]}'),
('1/readers', 'group:MNSQAILRJOSYXHJAQDRLQPOLYF', 'Zoë', 1798591815496990, <time -1744>, <time 598236>, 7771345383276601512, NULL, '{"v":1,"holders":[{"id":"0c95d2ca936c4d24338df04a03bdfe17","owner":"Zoë","token":1798591815443336,"acquired":<micros -1798>,"expires":<micros 598201>},{"id":"9ad18826d2908351a2166e3a742cb947","owner":"Zoë","token":1798591815478321,"acquired":<micros -1763>,"expires":<micros 598236>},{"id":"84ee270927aa28844e800005d55fe5dd","owner":"Zoë","token":1798591815496990,"acquired":<micros -1744>,"expires":<micros -744>}]}'),
('1/revoked', '8eef39f72d64cce91d93c005398e3a88', 'Zoë', 1798591815556201, <time -1685>, <time 598314>, 8945685550132949097, NULL, '{"v":1,"revoked":"8eef39f72d64cce91d93c005398e3a88"}'),
('1/revoked readers', 'group:FKO7KK5MFDGY3LAQSUNGQVT6EM', 'Zoë', 1798591815569262, <time -1672>, <time 598327>, 191984992392889692, NULL, '{"v":1,"holders":[{"id":"dbcf29a3900901d3bb68ce049c6feef2","owner":"Zoë","token":1798591815569262,"acquired":<micros -1672>,"expires":<micros 598327>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591815621407, <time -1620>, <time -1608>, 4285481738140036203, '2026-01-02 03:04:05.000006+00', NULL),
('ahead', NULL, 'vm:28663', 4102444800000000, <time -1607>, <time -1593>, 3843059087925496508, NULL, NULL);
INSERT INTO sqllock_guards (name, place, holder, written_at) VALUES
('1/permits', 1, '8e77b357c0ecfa1acf483b79bf7c4c77', <time -1717>),
('1/permits', 2, '50c8d21b1b02b9fb5abefcdfc7781683', <time -1698>);
INSERT INTO sqllock_rows (name, used_at) VALUES
('1/exclusive', <time -1519>),
('row', <time -1509>);
