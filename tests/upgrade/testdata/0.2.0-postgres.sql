-- Written by version 0.2.0. Times are given in milliseconds from now.
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBleGNsdXNpdmUiLCJpIjoiWmpjelpUVXhaR1l3TWpnMU1HSmpOR0k0TkdWbE5UVTFPVFU1Tm1ZM01UTT0iLCJ0IjoxNzk4NTkxODIyMDMzOTI5ffBvoP4
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCByZWFkZXIiLCJpIjoiWXpjMVlUaG1Zek5qT1RNMVlqTTBOemcwTkRFek9UZ3pPRGt5WWpjek1XWT0iLCJ0IjoxNzk4NTkxODIyMDU4MjE1LCJyIjoiWjNKdmRYQTZOVE16V0ZaSVMxUmFXbGxWTTAxU1Z6SkhSVWN6VFZOWVFUTWdNQT09IiwicyI6dHJ1ZX25L9-5
-- handle sqllock1.eyJuIjoiMS9kZXRhY2hlZCBwZXJtaXQiLCJpIjoiWldRd00ySXhORFptTURoaFlqQTRaVFkwWVRoa05qbGhZMlkyTXpSbE5HRT0iLCJ0IjoxNzk4NTkxODIyMDk1MjU3LCJyIjoiWjNKdmRYQTZOVUkyVlRJMFNWVTNWa1ZhUlZWSVZVWllVa3hMUVVSWFZVWWdNUT09IiwibCI6Mn0-9geY
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCBleGNsdXNpdmUiLCJpIjoiWlRGaU1EWTBNbU00TkdNd1ltVTRPVEZrWkRZMFpHTmhNMlE1T0RReU9Ea3RNQT09IiwidCI6MTc5ODU5MTgyMjg4NDUyMH2tFNip
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCByZWFkZXIiLCJpIjoiTmpKaVlUTTNPR1k0TjJGaVlUTXpZVGszWlRGalkyRmxZemhrTm1OaU5UY3RNQT09IiwidCI6MTc5ODU5MTgyMjkxMDIxNywiciI6ImNtVmhaR1Z5Y3kxR1RGbzNTVkZOVVU5T1RsaFZNelZWVEVOTldWRkNTRWhMUkNBdE1USXdPVEV6TmpJMk1qUTRORFV4TVRFNE5nPT0iLCJzIjp0cnVlfVKO-7U
-- handle sqllock1.eyJuIjoiMi9kZXRhY2hlZCBwZXJtaXQiLCJpIjoiWVdKbFptRTFabVZsT0dNMU5HUTNNR1V5WmpJNVpHWmtOakF4WkRjd1kyUXRNQT09IiwidCI6MTc5ODU5MTgyMjkzNjY2NiwiciI6ImNHVnliV2wwY3kweUxWRXpTVE0xTkV3MFZFbENTbGxSTWpjM1ZFMVhObFpKTjBORUlERT0iLCJsIjoyfeig3go
INSERT INTO sqllock_schema_migrations (version, dirty) VALUES
(5, false);
INSERT INTO sqllock_locks (name, holder, owner, token, acquired_at, expires_at, version, last_tick, state) VALUES
('1/crashed', '108cba60a335ef22529376e289a44352', 'Zoë', 1798591821870347, <time -2789>, <time -1789>, 4867080005136500011, NULL, NULL),
('1/detached exclusive', 'f73e51df02850bc4b84ee5559596f713', 'Zoë', 1798591822033929, <time -2626>, <time 597382>, 1209949469153951240, NULL, NULL),
('1/detached permit', 'group:5B6U24IU7VEZEUHUFXRLKADWUF', 'Zoë', 1798591822095257, <time -2564>, <time 597449>, 6249007045880676548, NULL, '{"v":1,"limit":2,"holders":[{"id":"ed03b146f08ab08e64a8d69acf634e4a","owner":"Zoë","token":1798591822095257,"acquired":<micros -2564>,"expires":<micros 597449>,"place":1}]}'),
('1/detached reader', 'group:533XVHKTZZYU3MRW2GEG3MSXA3', 'Zoë', 1798591822058215, <time -2601>, <time 597411>, 8043683443486687193, NULL, '{"v":1,"holders":[{"id":"c75a8fc3c935b34784413983892b731f","owner":"Zoë","token":1798591822058215,"acquired":<micros -2601>,"expires":<micros 597411>}]}'),
('1/exclusive', '61fbb843b78ff372e46f41c43e02930f', 'Zoë', 1798591821739245, <time -2920>, <time 597079>, 9030305760083444238, NULL, '{"v":1,"waiters":[{"id":"d7e2474e864b5fa12aeaa0ac3a7b8431","owner":"waiter","since":<micros -2533>,"expires":<micros 2485>}]}'),
('1/forced', NULL, 'Zoë', 1798591821933425, <time -2726>, <time -2713>, 4316722677463370838, NULL, NULL),
('1/free', NULL, 'Zoë', 1798591821958664, <time -2701>, <time -2679>, 6600188909653939729, NULL, NULL),
('1/kept', 'ec88c93bfa7a6439c242cdac369bf043', 'Zoë', 1798591822008714, <time -2651>, <time 597356>, 7532067534558717354, NULL, NULL),
('1/permits', 'group:KFEUQAK6PTLKVAJWVMT35HQYUB', 'Zoë', 1798591821857851, <time -2802>, <time 597197>, 3887887647227112808, NULL, '{"v":1,"limit":3,"holders":[{"id":"256a1282f5a2c59a6c767fba2f01c9c5","owner":"Zoë","token":1798591821841696,"acquired":<micros -2818>,"expires":<micros 597181>,"place":1},{"id":"a253c19d01145e20f8b92458ffe3fccc","owner":"Zoë","token":1798591821857851,"acquired":<micros -2802>,"expires":<micros 597197>,"place":2}]}'),
('1/readers', 'group:H3NMGPCVSGNO7VKMUUMQLDMANJ', 'Zoë', 1798591821806655, <time -2853>, <time 597115>, 7926070063064365226, NULL, '{"v":1,"holders":[{"id":"c36e6066dc1bcf99ddda9867f34108c5","owner":"Zoë","token":1798591821769752,"acquired":<micros -2890>,"expires":<micros 597109>},{"id":"ae8ebf4b717efc1ef34c0fbd73a5fd24","owner":"Zoë","token":1798591821775221,"acquired":<micros -2884>,"expires":<micros 597115>},{"id":"3b32d8a3be1a4bd9d60c5025d6a440e8","owner":"Zoë","token":1798591821806655,"acquired":<micros -2853>,"expires":<micros -1853>}]}'),
('1/revoked', '96b7e9aaeb258038e5ef5bfd80dcf50d', 'Zoë', 1798591821881565, <time -2778>, <time 597221>, 214939805155470432, NULL, '{"v":1,"revoked":"96b7e9aaeb258038e5ef5bfd80dcf50d"}'),
('1/revoked readers', 'group:Z3BB62XJXW7ZQQGMDZKIXHK2U6', 'Zoë', 1798591821901152, <time -2758>, <time 597241>, 1643722334831968050, NULL, '{"v":1,"holders":[{"id":"376d85c5bcf1885a38fa918c21ab990e","owner":"Zoë","token":1798591821901152,"acquired":<micros -2758>,"expires":<micros 597241>,"revoked":true}]}'),
('1/tick 😀', NULL, 'Zoë', 1798591821982735, <time -2677>, <time -2654>, 1987406722108591616, '2026-01-02 03:04:05.000006+00', NULL),
('2/crashed', '91aafa7cd127e8d9b2614b867d8838dc-0', 'Zoë', 1798591822726834, <time -1933>, <time -933>, 6803170613099900034, NULL, NULL),
('2/detached exclusive', 'e1b0642c84c0be891dd64dca3d984289-0', 'Zoë', 1798591822884520, <time -1775>, <time 598229>, 5639979137175441795, NULL, NULL),
('2/detached permit', 'permits-2-Q3I354L4TIBJYQ277TMW6VI7CD', 'Zoë', 1798591822936666, <time -1723>, <time 598282>, 5072307022375180974, NULL, NULL),
('2/detached reader', 'readers-FLZ7IQMQONNXU35ULCMYQBHHKD', 'Zoë', 1798591822910217, <time -1750>, <time 598255>, 3560614634526213158, NULL, NULL),
('2/exclusive', 'd2373a9d5322a1b17db3c07550add4b5-0', 'Zoë', 1798591822589234, <time -2071>, <time 597928>, 3174299129473113792, NULL, NULL),
('2/forced', NULL, '', 1798591822827974, <time -1832>, <time -1832>, 7303214360414486621, NULL, NULL),
('2/free', NULL, 'Zoë', 1798591822836529, <time -1826>, <time -1814>, 7278445403275330904, NULL, NULL),
('2/kept', '3f26a579bcd76bd9be84a3b3f4c6b890-0', 'Zoë', 1798591822865270, <time -1795>, <time 598214>, 4223392618394998475, NULL, NULL),
('2/permits', 'permits-3-U6PTPC3NFSHJHK3TYBQA6DT5BE', 'Zoë', 1798591822718678, <time -1941>, <time 598058>, 9114029218312273465, NULL, NULL),
('2/readers', 'readers-YOGSKSUZ772E4ULTTJZR6DZOUO', 'Zoë', 1798591822687010, <time -1973>, <time 598016>, 4746895388342687496, NULL, NULL),
('2/revoked', '091bf664e358ba77f014981d304e5c52-0', 'Zoë', 1798591822732469, <time -1929>, <time 598070>, 3431109669186728138, NULL, '{"v":1,"revoked":"091bf664e358ba77f014981d304e5c52-0"}'),
('2/revoked readers', 'readers-SJGX6XVRVVGAZAOFTNWQGDKYS5', 'Zoë', 1798591822785936, <time -1874>, <time 598125>, 1428133942379458553, NULL, NULL),
('2/tick 😀', NULL, 'Zoë', 1798591822847240, <time -1813>, <time -1799>, 2825016353198018933, '2026-01-02 03:04:05.000006+00', NULL),
('ahead', NULL, 'vm:28765', 4102444800000000, <time -1706>, <time -1699>, 3448851289832462911, NULL, NULL);
INSERT INTO sqllock_guards (name, place, holder, written_at) VALUES
('1/detached permit', 1, 'ed03b146f08ab08e64a8d69acf634e4a', <time -2560>),
('1/permits', 1, '256a1282f5a2c59a6c767fba2f01c9c5', <time -2811>),
('1/permits', 2, 'a253c19d01145e20f8b92458ffe3fccc', <time -2795>),
('2/detached permit', 1, 'abefa5fee8c54d70e2f29dfd601d70cd-0', <time -1723>),
('2/detached permit', 2, '', <time -1728>),
('2/permits', 1, 'b916784881bda63d05164be230ae766d-0', <time -1950>),
('2/permits', 2, 'afff44c2f5e38f593242e250a65f70bb-0', <time -1941>),
('2/permits', 3, '', <time -1951>);
INSERT INTO sqllock_rows (name, used_at) VALUES
('1/exclusive', <time -1527>),
('row', <time -1509>);
INSERT INTO sqllock_waiters (name, seat, id, owner, mode, since, expires_at) VALUES
('2/exclusive', -1209136262484511186, 'bda492179c4b8ec4f76efda87fbc2fcc', 'waiter', 0, <micros -1702>, <time 2397>);
INSERT INTO sqllock_holders (name, seat, id, group_id, owner, token, revoked, acquired_at, expires_at, version) VALUES
('2/detached permit', 1, 'abefa5fee8c54d70e2f29dfd601d70cd-0', 'permits-2-Q3I354L4TIBJYQ277TMW6VI7CD', 'Zoë', 1798591822936666, false, <time -1723>, <time 598282>, 0),
('2/detached permit', 2, '', '', '', 0, false, <time -1728>, <time -1728>, 0),
('2/detached reader', -1209136262484511186, '62ba378f87aba33a97e1ccaec8d6cb57-0', 'readers-FLZ7IQMQONNXU35ULCMYQBHHKD', 'Zoë', 1798591822910217, false, <time -1750>, <time 598255>, 0),
('2/forced', -1209136262484511186, '', 'readers-4T4ASCZDHVNXOSBSPFFFKVSM2K', 'Zoë', 1798591822813991, false, <time -1846>, <time -1840>, 0),
('2/permits', 1, 'b916784881bda63d05164be230ae766d-0', 'permits-3-U6PTPC3NFSHJHK3TYBQA6DT5BE', 'Zoë', 1798591822712215, false, <time -1950>, <time 598049>, 0),
('2/permits', 2, 'afff44c2f5e38f593242e250a65f70bb-0', 'permits-3-U6PTPC3NFSHJHK3TYBQA6DT5BE', 'Zoë', 1798591822718678, false, <time -1941>, <time 598058>, 0),
('2/permits', 3, '', '', '', 0, false, <time -1951>, <time -1951>, 0),
('2/readers', -1209136262484511189, '', 'readers-YOGSKSUZ772E4ULTTJZR6DZOUO', 'Zoë', 1798591822687010, false, <time -1973>, <time -973>, 0),
('2/readers', -1209136262484511188, '', 'readers-YOGSKSUZ772E4ULTTJZR6DZOUO', 'Zoë', 1798591822677228, false, <time -1983>, <time -1965>, 0),
('2/readers', -1209136262484511187, 'e8dcfc173da9d095660de67922d70492-0', 'readers-YOGSKSUZ772E4ULTTJZR6DZOUO', 'Zoë', 1798591822668830, false, <time -1991>, <time 598008>, 0),
('2/readers', -1209136262484511186, 'ca6704bd01ccf62276297ebb58042eb0-0', 'readers-YOGSKSUZ772E4ULTTJZR6DZOUO', 'Zoë', 1798591822661731, false, <time -2004>, <time 597995>, 0),
('2/revoked readers', -1209136262484511186, '5cb5dec2840368ea55b9f4b3edd740ca-0', 'readers-SJGX6XVRVVGAZAOFTNWQGDKYS5', 'Zoë', 1798591822785936, true, <time -1874>, <time 598125>, 0);
