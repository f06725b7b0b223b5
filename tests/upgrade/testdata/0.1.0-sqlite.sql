-- Written by version 0.1.0. Times are given in milliseconds from now.
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(1, 0);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', 'ba0b9fbfc5045ebcfe3cac506a6a65ea', 'Zoë', 1798591815393207, <micros -1826>, <micros -826>, 5059545076380169093, NULL, NULL),
('1/exclusive', '9542dc0029a80a21b9dde80fa984528b', 'Zoë', 1798591815228463, <micros -1991>, <micros 598008>, 8186967855854243291, NULL, '{"v":1,"waiters":[{"id":"d28d6763774d2d9e551ca650fc211133","owner":"waiter","since":<micros -1589>,"expires":<micros 2411>}]}'),
('1/forced', NULL, 'Zoë', 1798591815487761, <micros -1731>, <micros -1717>, 6741732998612941110, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591815515344, <micros -1704>, <micros -1687>, 6239495032895091161, NULL, NULL),
('1/permits', 'group:X4IMFU7UEKGGYDQ7QBKX6X6YC3', 'Zoë', 1798591815372584, <micros -1846>, <micros 598153>, 7457812496756525420, NULL, '{"v":1,"limit":3,"holders":[{"id":"fdb750c7ecbf48b34f4058a3f044e9cd","owner":"Zoë","token":1798591815367332,"acquired":<micros -1852>,"expires":<micros 598147>,"place":1},{"id":"7a4816ff7ccdce0a43b356d3a39725a7","owner":"Zoë","token":1798591815372584,"acquired":<micros -1846>,"expires":<micros 598153>,"place":2}]}'),
('1/readers', 'group:2DHP7PWX74D3PTZVLX76HTLAJK', 'Zoë', 1798591815316344, <micros -1903>, <micros 598060>, 7647487454651392880, NULL, '{"v":1,"holders":[{"id":"06725fa91308880e5528e84c8e6e1da8","owner":"Zoë","token":1798591815258587,"acquired":<micros -1960>,"expires":<micros 598039>},{"id":"dd0818243917350156e7efd50a669806","owner":"Zoë","token":1798591815279976,"acquired":<micros -1939>,"expires":<micros 598060>}]}'),
('1/revoked', '8ee7f04cc34e5c1afcb1015ce9336601', 'Zoë', 1798591815408857, <micros -1810>, <micros 598189>, 5099729292691415749, NULL, '{"v":1,"revoked":"8ee7f04cc34e5c1afcb1015ce9336601"}'),
('1/revoked readers', 'group:THV3JVZH7BCD6HVFXGHRT6RLJ5', 'Zoë', 1798591815441727, <micros -1777>, <micros 598222>, 4471333754538080373, NULL, '{"v":1,"holders":[{"id":"54f61c3e5f98ab54fc4d1d7e80229b12","owner":"Zoë","token":1798591815441727,"acquired":<micros -1777>,"expires":<micros 598222>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591815548062, <micros -1671>, <micros -1612>, 6572585596910899855, 1767323045000006, NULL),
('ahead', NULL, 'vm:28665', 4102444800000000, <micros -1590>, <micros -1528>, 404931508016764957, NULL, NULL);
