-- A store of schema version 1, as that release left it when killed inside an encounter.
BEGIN TRANSACTION;
CREATE TABLE checkpoints (source TEXT NOT NULL PRIMARY KEY, state TEXT NOT NULL);
INSERT INTO "checkpoints" VALUES('hydrophone','{"place":{"stream":1798901243,"simulated":false,"zero_ns":1780315200000000000,"resume":{"tick":80000,"continues":false,"replay_from":0},"ticks_hz":4000,"accounted_s":20.0},"base_s":0.0,"encounters":{"current":{"start_s":5.0,"end_s":17.0,"segments":3,"sound_s":6.0,"score":0.9726860523223877,"budget":{"seconds":{"unknown":6.0},"simulated":false}},"told_s":17.0,"recent":[{"start_s":5.0,"end_s":7.0,"score":0.9726111888885498,"behavior":null},{"start_s":10.0,"end_s":12.0,"score":0.9726333022117615,"behavior":null},{"start_s":15.0,"end_s":17.0,"score":0.9726860523223877,"behavior":null}],"strays":[],"open":null},"passage":{"id":"hydrophone-1798901243-e000000005000","stream":1798901243,"start_ns":1780315205000000000,"end_ns":1780315217000000000,"notices":1,"simulated":false}}');
CREATE TABLE clips (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        path TEXT NOT NULL, bytes INTEGER NOT NULL, offset_s REAL NOT NULL
    );
INSERT INTO "clips" VALUES('hydrophone-1798901243-00000000020000','hydrophone',1798901243,1780315203000000000,1780315209000000000,'clips/2026-06-01/hydrophone-1798901243-00000000020000.flac',32463,2.0);
INSERT INTO "clips" VALUES('hydrophone-1798901243-00000000040000','hydrophone',1798901243,1780315208000000000,1780315214000000000,'clips/2026-06-01/hydrophone-1798901243-00000000040000.flac',32471,2.0);
INSERT INTO "clips" VALUES('hydrophone-1798901243-00000000060000','hydrophone',1798901243,1780315213000000000,1780315219000000000,'clips/2026-06-01/hydrophone-1798901243-00000000060000.flac',32480,2.0);
CREATE TABLE encounters (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        segments INTEGER NOT NULL, sound_s REAL NOT NULL, score REAL NOT NULL,
        simulated INTEGER NOT NULL, behavior TEXT, position TEXT, end_reason TEXT
    );
INSERT INTO "encounters" VALUES('hydrophone-1798901243-e000000005000','hydrophone',1798901243,1780315205000000000,1780315217000000000,3,6.0,9.72686052322387695312e-01,0,NULL,NULL,NULL);
CREATE TABLE fixes (
        source TEXT NOT NULL, time_ns INTEGER NOT NULL,
        latitude REAL NOT NULL, longitude REAL NOT NULL,
        PRIMARY KEY (source, time_ns)
    ) WITHOUT ROWID;
CREATE TABLE gaps (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, cause TEXT NOT NULL,
        PRIMARY KEY (source, stream, start_s)
    );
CREATE TABLE listening (
        source TEXT NOT NULL, stream INTEGER NOT NULL, start_s REAL NOT NULL, end_s REAL NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL, fault TEXT,
        simulated INTEGER NOT NULL,
        PRIMARY KEY (source, stream, start_s)
    );
INSERT INTO "listening" VALUES('hydrophone',1798901243,0.0,20.0,1780315200000000000,1780315220000000000,NULL,0);
CREATE TABLE outbox (
        channel TEXT NOT NULL, id TEXT NOT NULL, title TEXT NOT NULL, body TEXT NOT NULL,
        PRIMARY KEY (channel, id)
    );
CREATE TABLE segments (
        id TEXT NOT NULL PRIMARY KEY, source TEXT NOT NULL, stream INTEGER NOT NULL,
        start_ns INTEGER NOT NULL, end_ns INTEGER NOT NULL,
        start_s REAL NOT NULL, end_s REAL NOT NULL,
        channel INTEGER NOT NULL, score REAL NOT NULL, continues INTEGER NOT NULL,
        simulated INTEGER NOT NULL, model TEXT NOT NULL,
        behavior TEXT, behavior_reason TEXT, position TEXT
    );
INSERT INTO "segments" VALUES('hydrophone-1798901243-00000000020000','hydrophone',1798901243,1780315205000000000,1780315207000000000,5.0,7.0,1,9.72611188888549804687e-01,0,0,'077719fbfd18',NULL,'no_model',NULL);
INSERT INTO "segments" VALUES('hydrophone-1798901243-00000000040000','hydrophone',1798901243,1780315210000000000,1780315212000000000,10.0,12.0,1,9.72633302211761474609e-01,0,0,'077719fbfd18',NULL,'no_model',NULL);
INSERT INTO "segments" VALUES('hydrophone-1798901243-00000000060000','hydrophone',1798901243,1780315215000000000,1780315217000000000,15.0,17.0,1,9.72686052322387695312e-01,0,0,'077719fbfd18',NULL,'no_model',NULL);
INSERT INTO "segments" VALUES('hydrophone-1798901243-00000000080000','hydrophone',1798901243,1780315220000000000,1780315220800000000,20.0,20.8,1,9.72551286220550537109e-01,0,0,'077719fbfd18',NULL,'unfinished',NULL);
CREATE INDEX segments_by_time ON segments (start_ns);
CREATE INDEX segments_by_source ON segments (source, start_ns);
CREATE INDEX clips_by_time ON clips (end_ns);
CREATE INDEX encounters_by_time ON encounters (end_ns);
CREATE INDEX listening_by_time ON listening (end_ns);
CREATE INDEX gaps_by_time ON gaps (end_ns);
CREATE INDEX fixes_by_time ON fixes (time_ns);
COMMIT;
PRAGMA user_version = 1;
