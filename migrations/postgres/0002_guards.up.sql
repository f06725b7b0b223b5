-- The rows that the guarded transactions of permits lock, one for each place.
CREATE TABLE IF NOT EXISTS sqllock_guards (
    name       text COLLATE "C" NOT NULL,
    place      integer NOT NULL,
    holder     text NOT NULL,
    written_at timestamptz NOT NULL,
    PRIMARY KEY (name, place)
);
