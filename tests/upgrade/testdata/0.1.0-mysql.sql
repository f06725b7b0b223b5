-- Written by version 0.1.0. Times are given in milliseconds from now.
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(3, 0);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', NULL, 'Zoë', 1798591815713186, <time -1724>, <time -725>, 7954967528087688470, NULL, NULL),
('1/exclusive', '1399333344fd64eff7c98b039b0cd98f', 'Zoë', 1798591815470868, <time -1967>, <time 598032>, 7089908727838374318, NULL, '{"v":1,"waiters":[{"id":"2ca92b0986e0fda13e460932d7c2bc22","owner":"waiter","since":<micros -1584>,"expires":<micros 2432>}]}'),
('1/forced', NULL, 'Zoë', 1798591815782313, <time -1655>, <time -1641>, 618896191797101830, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591815809923, <time -1627>, <time -1623>, 6001657793269067624, NULL, NULL),
('1/permits', 'group:NKWRWHOUE7MW2LDY5JUX4LLKRW', 'Zoë', 1798591815669041, <time -1768>, <time 598231>, 1045772961002891663, NULL, '{"v":1,"limit":3,"holders":[{"id":"6a2404168664f82122bcd3a098ba8dd7","owner":"Zoë","token":1798591815642261,"acquired":<micros -1795>,"expires":<micros 598204>,"place":1},{"id":"36033f27c92d6de30ddd3777ab24f38e","owner":"Zoë","token":1798591815669041,"acquired":<micros -1768>,"expires":<micros 598231>,"place":2}]}'),
('1/readers', 'group:ONQXMJBBCKQRXIEI2TEJB2SHMF', 'Zoë', 1798591815550215, <time -1887>, <time 598085>, 3108856478277056816, NULL, '{"v":1,"holders":[{"id":"6d2a2bcdd3b8001a9d52c75ce294c28b","owner":"Zoë","token":1798591815499988,"acquired":<micros -1937>,"expires":<micros 598062>},{"id":"395aabea4563dd78643da2c1607065e0","owner":"Zoë","token":1798591815523475,"acquired":<micros -1914>,"expires":<micros 598085>}]}'),
('1/revoked', '407360e976f0c6bc584a9d394de12681', 'Zoë', 1798591815729992, <time -1707>, <time 598292>, 6283363094714275606, NULL, '{"v":1,"revoked":"407360e976f0c6bc584a9d394de12681"}'),
('1/revoked readers', 'group:5DLFSWKP4KVNJEWXAFGSB2DWKF', 'Zoë', 1798591815752408, <time -1685>, <time 598314>, 2357209606968618819, NULL, '{"v":1,"holders":[{"id":"c4c6ded96df9746ae43e008bcd45f857","owner":"Zoë","token":1798591815752408,"acquired":<micros -1685>,"expires":<micros 598314>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591815824339, <time -1613>, <time -1595>, 8642289131612342762, '2026-01-02 03:04:05.000006', NULL),
('ahead', NULL, 'vm:28664', 4102444800000000, <time -1577>, <time -1557>, 4123007068706889022, NULL, NULL);
INSERT INTO sqllock_guards (name, place, holder, written_at) VALUES
('1/crashed', 0, '1b4a195adedd86e7410ffb23455f5f33', <time -1730>),
('1/exclusive', 0, '1399333344fd64eff7c98b039b0cd98f', <time -1965>),
('1/forced', 0, '', <time -1640>),
('1/free', 0, '42c1b93b6f493ac11df85d006f86c96c', <time -1632>),
('1/permits', 0, 'group:NKWRWHOUE7MW2LDY5JUX4LLKRW', <time -1829>),
('1/permits', 1, '6a2404168664f82122bcd3a098ba8dd7', <time -1784>),
('1/permits', 2, '36033f27c92d6de30ddd3777ab24f38e', <time -1743>),
('1/readers', 0, 'group:ONQXMJBBCKQRXIEI2TEJB2SHMF', <time -1929>),
('1/revoked', 0, '407360e976f0c6bc584a9d394de12681', <time -1713>),
('1/revoked readers', 0, 'group:5DLFSWKP4KVNJEWXAFGSB2DWKF', <time -1683>),
('1/tick 😀', 0, '7002453206d2133ad02a5814ddb562cb', <time -1618>),
('ahead', 0, '5b8089cfac5e4007ccdf66cddda5137d', <time -1576>);
INSERT INTO sqllock_rows (name, used_at, version) VALUES
('1/exclusive', <time -1530>, 0),
('row', <time -1514>, 0);
