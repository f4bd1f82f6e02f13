-- Written for SQLite. For PostgreSQL, engine.go translates the type names.
-- Times are microseconds since 1970.

-- The one row that every write transaction locks first, which gives events their order.
CREATE TABLE head (
  version INTEGER NOT NULL, -- counts write transactions, so that a node knows when its cache is stale
  size    INTEGER NOT NULL,
  edge    BLOB    NOT NULL, -- the tree's complete subtrees, largest first
  seal    TEXT    NOT NULL, -- keyed digest of size and edge, so that a node never signs a forged tree
  prev    TEXT    NOT NULL, -- hash of the last event that has no run
  time    INTEGER NOT NULL,
  notice  INTEGER NOT NULL, -- seq of the last event that other nodes must hear of
  signed  INTEGER NOT NULL,
  serial  INTEGER NOT NULL, -- orders records
  key     TEXT    NOT NULL  -- the public key of the store's key file
);
INSERT INTO head VALUES (0, 0, '', '', '', 0, 0, 0, 0, '');

CREATE TABLE events (seq INTEGER PRIMARY KEY, hash BLOB NOT NULL, line TEXT NOT NULL);

-- Which blocks of events have a given run, tool, outcome and so on. A row for each
-- block and not for each event keeps seven indexes off the cost of a call.
CREATE TABLE event_index (term INTEGER NOT NULL, block INTEGER NOT NULL, PRIMARY KEY (term, block)) WITHOUT ROWID;

-- Inner nodes of the tree, from the level of one block up.
CREATE TABLE tree (position INTEGER PRIMARY KEY, hash BLOB NOT NULL);

-- The last checkpoint signed in each block. It vouches for all that earlier ones did.
CREATE TABLE checkpoints (block INTEGER PRIMARY KEY, note TEXT NOT NULL);

CREATE TABLE evidence (seq INTEGER PRIMARY KEY, until INTEGER NOT NULL, doc TEXT NOT NULL);
CREATE TABLE erasures (due INTEGER NOT NULL, block INTEGER NOT NULL, PRIMARY KEY (due, block)) WITHOUT ROWID;

CREATE TABLE runs (
  id     TEXT PRIMARY KEY,
  seq    INTEGER NOT NULL,
  agent  TEXT NOT NULL,
  person TEXT NOT NULL,
  tenant TEXT NOT NULL,
  parent TEXT NOT NULL,
  status TEXT NOT NULL,
  node   TEXT NOT NULL,
  expires INTEGER NOT NULL,
  prev   TEXT NOT NULL, -- hash of the run's last event
  doc    TEXT NOT NULL,
  mandate TEXT NOT NULL
);
CREATE INDEX runs_by_seq ON runs (seq);
CREATE INDEX runs_by_agent ON runs (agent, seq);
CREATE INDEX runs_by_person ON runs (person, seq);
CREATE INDEX runs_by_parent ON runs (parent, seq);
CREATE INDEX runs_by_status ON runs (status, seq);
CREATE INDEX runs_by_expiry ON runs (status, expires);

CREATE TABLE counters (id TEXT PRIMARY KEY, doc TEXT NOT NULL);

-- Sums by the hour, for charts. The tenant '' is the whole store.
CREATE TABLE tallies (
  tenant   TEXT NOT NULL,
  hour     INTEGER NOT NULL, -- since 1970
  calls    INTEGER NOT NULL,
  refusals INTEGER NOT NULL,
  spend    INTEGER NOT NULL, -- billionths of a dollar
  decided  INTEGER NOT NULL,
  waited   INTEGER NOT NULL, -- milliseconds
  PRIMARY KEY (tenant, hour)
) WITHOUT ROWID;

CREATE TABLE nodes (id TEXT PRIMARY KEY, expires INTEGER NOT NULL);

-- The actions of one commit that have started and not finished.
CREATE TABLE flights (seq INTEGER PRIMARY KEY, node TEXT NOT NULL, doc TEXT NOT NULL);

-- Everything that is off the hot path: approvals, incidents, policies and the like.
CREATE TABLE records (
  kind   TEXT NOT NULL,
  id     TEXT NOT NULL,
  serial INTEGER NOT NULL,
  run    TEXT NOT NULL,
  key    TEXT NOT NULL,
  state  TEXT NOT NULL,
  due    INTEGER NOT NULL,
  doc    TEXT NOT NULL,
  PRIMARY KEY (kind, id)
);
CREATE INDEX records_by_serial ON records (kind, serial);
CREATE INDEX records_by_run ON records (kind, run, state, serial);
CREATE INDEX records_by_key ON records (kind, key, serial);
CREATE INDEX records_by_state ON records (kind, state, serial);
CREATE INDEX records_by_due ON records (kind, due);

-- Whom a record concerns, so that a person's few are found without reading everyone's.
CREATE TABLE record_tags (kind TEXT NOT NULL, tag TEXT NOT NULL, serial INTEGER NOT NULL, PRIMARY KEY (kind, tag, serial)) WITHOUT ROWID;
