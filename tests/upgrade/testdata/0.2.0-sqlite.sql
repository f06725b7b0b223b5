-- Written by version 0.2.0. Times are given in milliseconds from now.
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBleGNsdXNpdmUiLCJpIjoiTlRoaFpXSmhZek16T1RNeE9XVTJZV1JtTmpBd01UZG1ZemcxTkdZMFl6RT0iLCJ0IjoxNzk4NTkxODIxNzA4NDA3fQAdS1E
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCByZWFkZXIiLCJpIjoiTkdGaU9EYzRZelV3Wmpkak5HSTNNR0l5TmpOaFpUUXlaRFppTUdZek5EST0iLCJ0IjoxNzk4NTkxODIxNzQ5MzM5LCJyIjoiWjNKdmRYQTZRbGhUUVU1U1MxZExSMUZUUlRkUVFrdEtWRTFXUkV4VVUwTWdNQT09IiwicyI6dHJ1ZX0rX4Uk
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBwZXJtaXQiLCJpIjoiTjJSak9XWmxPV0kzWm1GaU1EUXlZV1F4TWpWa09XTm1NR1ZoWm1NM09UST0iLCJ0IjoxNzk4NTkxODIxODA1MDE3LCJyIjoiWjNKdmRYQTZSVmRDU2tKQlIwSklOMWxEUWpSTk5EUlNXbFZMV2xsUVZqVWdNUT09IiwibCI6Mn2ULnCh
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(1, 0);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', '7ae40a398e4770a46e72fb443bd6635e', 'Zoë', 1798591821400455, <micros -2070>, <micros -1070>, 6384582082064243878, NULL, NULL),
('1/detached exclusive', '58aebac339319e6adf60017fc854f4c1', 'Zoë', 1798591821708407, <micros -1762>, <micros 598257>, 1604164505494592815, NULL, NULL),
('1/detached permit', 'group:EWBJBAGBH7YCB4M44RZUKZYPV5', 'Zoë', 1798591821805017, <micros -1666>, <micros 598365>, 2303629316340711676, NULL, '{"v":1,"limit":2,"holders":[{"id":"7dc9fe9b7fab042ad125d9cf0eafc792","owner":"Zoë","token":1798591821805017,"acquired":<micros -1666>,"expires":<micros 598365>,"place":1}]}'),
('1/detached reader', 'group:BXSANRKWKGQSE7PBKJTMVDLTSC', 'Zoë', 1798591821749339, <micros -1721>, <micros 598300>, 8252312749214363319, NULL, '{"v":1,"holders":[{"id":"4ab878c50f7c4b70b263ae42d6b0f342","owner":"Zoë","token":1798591821749339,"acquired":<micros -1721>,"expires":<micros 598300>}]}'),
('1/exclusive', '92b401e5008ae7fb20dd0f8d98fee3b1', 'Zoë', 1798591821167303, <micros -2303>, <micros 597696>, 8338332039673214149, NULL, '{"v":1,"waiters":[{"id":"27cfd3abb322afdb440b483574952ba3","owner":"waiter","since":<micros -1588>,"expires":<micros 2423>}]}'),
('1/forced', NULL, 'Zoë', 1798591821478557, <micros -1992>, <micros -1964>, 1168406550379431865, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591821527551, <micros -1943>, <micros -1918>, 8911770913316163486, NULL, NULL),
('1/kept', '9dc6370dcd13457cea4368fa2ee814a9', 'Zoë', 1798591821659069, <micros -1812>, <micros 598217>, 2900163392079501383, NULL, NULL),
('1/permits', 'group:BLIBOG3HVZFC6PI4VPSUVOA3FW', 'Zoë', 1798591821373686, <micros -2097>, <micros 597902>, 3070217289293155563, NULL, '{"v":1,"limit":3,"holders":[{"id":"01253d3f016c7c83a2779fdd6b5cae59","owner":"Zoë","token":1798591821354742,"acquired":<micros -2116>,"expires":<micros 597883>,"place":1},{"id":"c7015e005a61fd12f72c3c27fca6b8ce","owner":"Zoë","token":1798591821373686,"acquired":<micros -2097>,"expires":<micros 597902>,"place":2}]}'),
('1/readers', 'group:IVLXSG5XKHGVD2LG7LRMPIZUD6', 'Zoë', 1798591821282249, <micros -2188>, <micros 597750>, 810623315947967783, NULL, '{"v":1,"holders":[{"id":"ffccff341cc8e86b524cb46d8460fefe","owner":"Zoë","token":1798591821188855,"acquired":<micros -2282>,"expires":<micros 597717>},{"id":"154ffeb42b8afaa29321433ce2998f12","owner":"Zoë","token":1798591821221263,"acquired":<micros -2249>,"expires":<micros 597750>},{"id":"464806acfa7067a6b380e25c65326dc2","owner":"Zoë","token":1798591821282249,"acquired":<micros -2188>,"expires":<micros -1188>}]}'),
('1/revoked', '670a754b4defd106443c70ac08e32db2', 'Zoë', 1798591821416114, <micros -2055>, <micros 597944>, 8279984529584887631, NULL, '{"v":1,"revoked":"670a754b4defd106443c70ac08e32db2"}'),
('1/revoked readers', 'group:2OSZ4J5KWHC5HD6TDN2TH4POVF', 'Zoë', 1798591821452238, <micros -2018>, <micros 597981>, 6143895522467781899, NULL, '{"v":1,"holders":[{"id":"24a6d9afd00c4240f3d425e00306451d","owner":"Zoë","token":1798591821452238,"acquired":<micros -2018>,"expires":<micros 597981>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591821585643, <micros -1885>, <micros -1830>, 4923318192533392584, 1767323045000006, NULL),
('ahead', NULL, 'vm:28767', 4102444800000000, <micros -1588>, <micros -1564>, 7550893935056649283, NULL, NULL);
