-- Written by version 0.2.0. Times are given in milliseconds from now.
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBleGNsdXNpdmUiLCJpIjoiTm1abE16RXpPRGMzWW1RM01ESXpNbVF5WkRCbVlXVTJNekpoWldJeU5Eaz0iLCJ0IjoxNzk4NTkxODI1MzE3NTQ1fam5XEg
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCByZWFkZXIiLCJpIjoiWlRneVl6QXpPRFk0TmpNMU5URTFPVGs1TVRoalptWXpaVGcxTUdVM09EST0iLCJ0IjoxNzk4NTkxODI1NDI2NjY3LCJyIjoiWjNKdmRYQTZNbFZVU0U1UFRGRlBOVlpVVmxNMVVrRTNVMGRRTkRkS1Zsa2dNQT09IiwicyI6dHJ1ZX39YMeM
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBwZXJtaXQiLCJpIjoiTnpRd05UUmtNR1F6TURoaVltTTJabUV3WkRBeE56YzJNRFpoWWpZeE9HWT0iLCJ0IjoxNzk4NTkxODI1NTgyNzkwLCJyIjoiWjNKdmRYQTZTazVGVTA1UFdGSklXVUpUTkZoVk5UTk5UVUkyU1ZoR1NVMGdNUT09IiwibCI6Mn0fYqr1
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCBleGNsdXNpdmUiLCJpIjoiWXpObU1qWmhaRGhrWVRrek9EQTVOams0WlRKbVltVTRNell4WmpneVpEZ3RNQT09IiwidCI6MTc5ODU5MTgyODk0NjIzMH1r1WbF
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCByZWFkZXIiLCJpIjoiTjJZMVpERm1Zek5rWkRNelpURTVOamsyTkRSaU1qRTNaRFZsTW1NeU5qTXRNQT09IiwidCI6MTc5ODU5MTgyOTAwMTQxNSwiciI6ImNtVmhaR1Z5Y3kxU1RFcEpTelV6TTFsQ1IxTllSRGRETkZaT1YwMUVWazlOUmlBdE9UWTJPRGN6T0RBeU56a3pPRFU0TlRFPSIsInMiOnRydWV9CjTYTw
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCBwZXJtaXQiLCJpIjoiTURVd016TTFNelF5WmpSbVl6Z3laRFptTlRabU5XVTJZbU13T0dSbE56WXRNQT09IiwidCI6MTc5ODU5MTgyOTEwOTY1NiwiciI6ImNHVnliV2wwY3kweUxWUkZSVFpNVlV4R1FsQkZWazFOTmtaWE0xTklVRnBXVEZFeUlERT0iLCJsIjoyfYGKNE4
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(5, 0);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', NULL, 'Zoë', 1798591824321568, <time -6578>, <time -5581>, 6593939795917659067, NULL, NULL),
('1/detached exclusive', '6fe313877bd70232d2d0fae632aeb249', 'Zoë', 1798591825317545, <time -5582>, <time 594461>, 277648911786088846, NULL, NULL),
('1/detached permit', 'group:JNESNOXRHYBS4XU53MMB6IXFIM', 'Zoë', 1798591825582790, <time -5317>, <time 594764>, 6808556160841315001, NULL, '{"v":1,"limit":2,"holders":[{"id":"74054d0d308bbc6fa0d0177606ab618f","owner":"Zoë","token":1798591825582790,"acquired":<micros -5317>,"expires":<micros 594764>,"place":1}]}'),
('1/detached reader', 'group:2UTHNOLQO5VTVS5RA7SGP47JVY', 'Zoë', 1798591825426667, <time -5473>, <time 594592>, 761804452522793729, NULL, '{"v":1,"holders":[{"id":"e82c0386863551599918cff3e850e782","owner":"Zoë","token":1798591825426667,"acquired":<micros -5473>,"expires":<micros 594592>}]}'),
('1/exclusive', '14b98e39a2b1c6fcae6462805d729131', 'Zoë', 1798591823649500, <time -7250>, <time 592749>, 1946965832497947179, NULL, '{"v":1,"waiters":[{"id":"94970768e400ae3261d75d23877b6706","owner":"waiter","since":<micros -5195>,"expires":<micros 2853>}]}'),
('1/forced', NULL, 'Zoë', 1798591824628658, <time -6271>, <time -6195>, 7708747234927057717, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591824796171, <time -6104>, <time -6036>, 6829829696325647889, NULL, NULL),
('1/kept', 'c07bcf66dcc8dd2de8a934a5805bfeb0', 'Zoë', 1798591825183576, <time -5716>, <time 594388>, 1019099071438180444, NULL, NULL),
('1/permits', 'group:32XADI7GH5CXJZWQVICVORPSRK', 'Zoë', 1798591824221536, <time -6678>, <time 593321>, 1867700405993293192, NULL, '{"v":1,"limit":3,"holders":[{"id":"39c3c490d98fda79d59eb24c93fc2eec","owner":"Zoë","token":1798591824114414,"acquired":<micros -6785>,"expires":<micros 593214>,"place":1},{"id":"27020585ae6965d325cef2f9f5188110","owner":"Zoë","token":1798591824221536,"acquired":<micros -6678>,"expires":<micros 593321>,"place":2}]}'),
('1/readers', 'group:5TR3KWKNPBXUJ2HWOV35CX3TE2', 'Zoë', 1798591823964556, <time -6935>, <time 592937>, 4030332329254811174, NULL, '{"v":1,"holders":[{"id":"bfc570cd3174cbda780b6b0bec0529fa","owner":"Zoë","token":1798591823769228,"acquired":<micros -7130>,"expires":<micros 592869>},{"id":"1d7f71f3b3de46353c1fd646444f6e90","owner":"Zoë","token":1798591823837306,"acquired":<micros -7062>,"expires":<micros 592937>}]}'),
('1/revoked', '3f00c84a432f7dd14df9519961078583', 'Zoë', 1798591824406295, <time -6493>, <time 593506>, 2583442746860000704, NULL, '{"v":1,"revoked":"3f00c84a432f7dd14df9519961078583"}'),
('1/revoked readers', 'group:34DZ7WI3KBCLKXYYAAIORUBYBI', 'Zoë', 1798591824505817, <time -6394>, <time 593605>, 817451839406321845, NULL, '{"v":1,"holders":[{"id":"e5ab4cdbb25059867e76c51349f1e821","owner":"Zoë","token":1798591824505817,"acquired":<micros -6394>,"expires":<micros 593605>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591824931505, <time -5968>, <time -5792>, 2071750430823974872, '2026-01-02 03:04:05.000006', NULL),
('2/crashed', NULL, 'Zoë', 1798591827901907, <time -2998>, <time -2021>, 1340888348871871682, NULL, NULL),
('2/detached exclusive', 'c3f26ad8da93809698e2fbe8361f82d8-0', 'Zoë', 1798591828946230, <time -1953>, <time 598056>, 8386216891710669452, NULL, NULL),
('2/detached permit', 'permits-2-TEE6LULFBPEVMM6FW3SHPZVLQ2', 'Zoë', 1798591829109656, <time -1790>, <time 598232>, 541389290362446052, NULL, NULL),
('2/detached reader', 'readers-RLJIK533YBGSXD7C4VNWMDVOMF', 'Zoë', 1798591829001415, <time -1898>, <time 598104>, 8231647291661884519, NULL, NULL),
('2/exclusive', '432795eaa021ce94c46297ad08d69c55-0', 'Zoë', 1798591826920593, <time -3979>, <time 596020>, -1103865800999688763, NULL, NULL),
('2/forced', NULL, '', 1798591828664183, <time -2236>, <time -2236>, 4966164122120560716, NULL, NULL),
('2/free', NULL, 'Zoë', 1798591828709108, <time -2191>, <time -2153>, 2247668809811573319, NULL, NULL),
('2/kept', '762c4258dcec47c1ea72ad671b0180ff-0', 'Zoë', 1798591828906619, <time -1993>, <time 598018>, 6422535651603862902, NULL, NULL),
('2/permits', 'permits-3-QY33VVRIMZMATXGPPBE7SNKQO3', 'Zoë', 1798591827816466, <time -3083>, <time 596916>, 8540375850830116870, NULL, NULL),
('2/readers', 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', 'Zoë', 1798591827504578, <time -3395>, <time 596478>, 9222679577557400117, NULL, NULL),
('2/revoked', 'd47b4925797d2181f2967b785d6f7354-0', 'Zoë', 1798591827941050, <time -2959>, <time 597040>, 845408988282619382, NULL, '{"v":1,"revoked":"d47b4925797d2181f2967b785d6f7354-0"}'),
('2/revoked readers', 'readers-HKE4TUOCPJKYJLSY4HM3N4EJ7J', 'Zoë', 1798591828217958, <time -2682>, <time 597317>, 6233261645427855585, NULL, NULL),
('2/tick 😀', NULL, 'Zoë', 1798591828790929, <time -2109>, <time -2021>, 1340888348871871682, '2026-01-02 03:04:05.000006', NULL),
('ahead', NULL, 'vm:28766', 4102444800000000, <time -1750>, <time -1727>, 2025704616903832287, NULL, NULL);
INSERT INTO sqllock_guards (name, place, holder, written_at) VALUES
('1/crashed', 0, '72f7a1afe8f0b9a3ceebe5e7f1738025', <time -6572>),
('1/detached exclusive', 0, '6fe313877bd70232d2d0fae632aeb249', <time -5581>),
('1/detached permit', 0, 'group:JNESNOXRHYBS4XU53MMB6IXFIM', <time -5359>),
('1/detached permit', 1, '74054d0d308bbc6fa0d0177606ab618f', <time -5282>),
('1/detached reader', 0, 'group:2UTHNOLQO5VTVS5RA7SGP47JVY', <time -5453>),
('1/exclusive', 0, '14b98e39a2b1c6fcae6462805d729131', <time -7207>),
('1/forced', 0, '', <time -6173>),
('1/free', 0, '722f05ffcaaf8e365f2255efbaf691a4', <time -6087>),
('1/kept', 0, 'c07bcf66dcc8dd2de8a934a5805bfeb0', <time -5698>),
('1/permits', 0, 'group:32XADI7GH5CXJZWQVICVORPSRK', <time -6848>),
('1/permits', 1, '39c3c490d98fda79d59eb24c93fc2eec', <time -6734>),
('1/permits', 2, '27020585ae6965d325cef2f9f5188110', <time -6607>),
('1/readers', 0, 'group:5TR3KWKNPBXUJ2HWOV35CX3TE2', <time -7129>),
('1/revoked', 0, '3f00c84a432f7dd14df9519961078583', <time -6489>),
('1/revoked readers', 0, 'group:34DZ7WI3KBCLKXYYAAIORUBYBI', <time -6388>),
('1/tick 😀', 0, '01c380db1c32f01bb8ae0d118d2d0e4e', <time -5966>),
('2/crashed', 0, '337e50fb99baa3cb465af50f7413248d-0', <time -3023>),
('2/detached exclusive', 0, 'c3f26ad8da93809698e2fbe8361f82d8-0', <time -1958>),
('2/detached permit', 0, 'permits-2-TEE6LULFBPEVMM6FW3SHPZVLQ2', <time -1862>),
('2/detached permit', 1, '050335342f4fc82d6f56f5e6bc08de76-0', <time -1790>),
('2/detached permit', 2, '', <time -1835>),
('2/detached reader', 0, 'readers-RLJIK533YBGSXD7C4VNWMDVOMF', <time -1914>),
('2/exclusive', 0, '432795eaa021ce94c46297ad08d69c55-0', <time -4029>),
('2/forced', 0, '', <time -2236>),
('2/free', 0, '0b803898cec3a424011140cd97a042eb-0', <time -2219>),
('2/kept', 0, '762c4258dcec47c1ea72ad671b0180ff-0', <time -2006>),
('2/permits', 0, 'permits-3-QY33VVRIMZMATXGPPBE7SNKQO3', <time -3283>),
('2/permits', 1, 'eb448e7af5d25c2524ef78d30aef913d-0', <time -3170>),
('2/permits', 2, 'cd4281b91e5eb32c67fb6e3ba68b324b-0', <time -3083>),
('2/permits', 3, '', <time -3220>),
('2/readers', 0, 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', <time -3886>),
('2/revoked', 0, 'd47b4925797d2181f2967b785d6f7354-0', <time -2968>),
('2/revoked readers', 0, 'readers-HKE4TUOCPJKYJLSY4HM3N4EJ7J', <time -2757>),
('2/tick 😀', 0, 'f73ac9bb47a7eaaadba54325d8e4f8c9-0', <time -2135>),
('ahead', 0, '3926c1c4f38ef52725f40ee8e0e645a9-0', <time -1756>);
INSERT INTO sqllock_rows (name, used_at, version) VALUES
('1/exclusive', <time -1564>, 0),
('row', <time -1539>, 0);
INSERT INTO sqllock_waiters (name, seat, id, owner, mode, since, expires_at) VALUES
('2/exclusive', -96687380279385851, '575cc745b4ae0a72079df1eda18d639b', 'waiter', 0, <micros -1741>, <time 2266>);
INSERT INTO sqllock_holders (name, seat, id, group_id, owner, token, revoked, acquired_at, expires_at, version) VALUES
('2/detached permit', 1, '050335342f4fc82d6f56f5e6bc08de76-0', 'permits-2-TEE6LULFBPEVMM6FW3SHPZVLQ2', 'Zoë', 1798591829109656, 0, <time -1790>, <time 598232>, 541389290362446052),
('2/detached permit', 2, '', '', '', 0, 0, <time -1814>, <time -1814>, 0),
('2/detached reader', -96687380279385851, '7f5d1fc3dd33e1969644b217d5e2c263-0', 'readers-RLJIK533YBGSXD7C4VNWMDVOMF', 'Zoë', 1798591829001415, 0, <time -1898>, <time 598104>, 8231647291661884519),
('2/forced', -96687380279385851, '', 'readers-E26HWT33ITJFAOEU7OAOAAENBS', 'Zoë', 1798591828502161, 0, <time -2398>, <time -2302>, 7330784062526682899),
('2/permits', 1, 'eb448e7af5d25c2524ef78d30aef913d-0', 'permits-3-QY33VVRIMZMATXGPPBE7SNKQO3', 'Zoë', 1798591827729427, 0, <time -3170>, <time 596829>, 1709825990246138672),
('2/permits', 2, 'cd4281b91e5eb32c67fb6e3ba68b324b-0', 'permits-3-QY33VVRIMZMATXGPPBE7SNKQO3', 'Zoë', 1798591827816466, 0, <time -3083>, <time 596916>, 8540375850830116870),
('2/permits', 3, '', '', '', 0, 0, <time -3182>, <time -3182>, 0),
('2/readers', -96687380279385854, '', 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', 'Zoë', 1798591827504578, 0, <time -3395>, <time -2463>, 6981418576878787510),
('2/readers', -96687380279385853, '', 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', 'Zoë', 1798591827378504, 0, <time -3521>, <time -3370>, 8545963895901359478),
('2/readers', -96687380279385852, '586d20de10770a6bd415dcd27967f772-0', 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', 'Zoë', 1798591827267652, 0, <time -3632>, <time 596367>, 7218565529881260578),
('2/readers', -96687380279385851, '41252e12dc66620f89e02a52648eec24-0', 'readers-PTWVX56ARVHU5AA6YKGF5OED4S', 'Zoë', 1798591827134383, 0, <time -3765>, <time 596234>, 1745861813638121008),
('2/revoked readers', -96687380279385851, '1e4bc78bcab15d94eaaf2e2c549a1d8c-0', 'readers-HKE4TUOCPJKYJLSY4HM3N4EJ7J', 'Zoë', 1798591828217958, 1, <time -2682>, <time 597317>, 6233261645427855585);
