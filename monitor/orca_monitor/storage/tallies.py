"""The `tallies` table: totals per time slot that triggers maintain, so that timelines are fast.

Totals use the operator's review where there is one. Each segment counts under exactly one of:

| Kind       | Label                          | Segment                                   |
|------------|--------------------------------|-------------------------------------------|
| `segments` | `counted`                      | An orca                                   |
| `segments` | `suppressed`                   | Removed by the site filter                |
| `segments` | `rejected`                     | Rejected, and not as another species      |
| `species`  | `humpback`, `dolphin`, `other` | Another species, by review or by detector |

Orca segments also count under `calls`, and under `behavior` or `simulated_behavior`.
A click train counts under `click_trains`, in the slot in which it ends.
A migration includes this SQL: once that is released, a change here needs another migration.
"""

from collections.abc import Callable, Sequence

SLOT_WIDTHS_NS = tuple(minutes * 60 * 10**9 for minutes in (360, 30, 5))
"""Each record counts once at each width. Each width is a multiple of the next."""
DERIVED_TABLES = "tallies", "tallied_reviews"
"""`tallied_reviews` has each review as it was counted, since `REPLACE` fires no delete trigger."""
_COLUMNS = "id", "source", "start_ns", "end_ns", "suppressed", "species", "behavior", "calls"
SEGMENT_CATEGORY = """CASE
    WHEN r.verdict = 'confirmed' THEN 'counted'
    WHEN r.verdict = 'rejected' AND r.cause IN ('humpback', 'dolphin') THEN r.cause
    WHEN s.suppressed != 'species' THEN 'suppressed'
    WHEN r.verdict = 'rejected' AND (s.suppressed IS NULL OR r.cause != 'other') THEN 'rejected'
    WHEN s.suppressed IS NULL THEN 'counted'
    ELSE ifnull(json_extract(iif(json_valid(s.species), s.species, NULL), '$.label'), 'other')
END"""
"""The label in the table above, of segment `s` with review `r`."""


def build_train_counts_query(trains: str) -> str:
    """Return a query with the columns of `build_amounts_query`, over the subquery `trains`."""
    columns = "source, end_ns AS start_ns, 'click_trains' AS kind, kind AS label, 1 AS amount"
    return f"SELECT {columns} FROM ({trains})"


def build_amounts_query(segments: str, reviews: str = "reviews") -> str:
    """Return a query of (source, start_ns, kind, label, amount) over the subquery `segments`.

    The amount is 1 for a segment or call, and milliseconds for a behavior. Invalid JSON is skipped,
    since an error in a trigger would abort the insert.
    """
    reviewed = f"""(
        SELECT s.source, s.start_ns, s.end_ns, s.behavior, s.calls, r.calls AS corrections,
            {SEGMENT_CATEGORY} AS category
        FROM ({segments}) s LEFT JOIN {reviews} r ON r.id = s.id
    )"""
    orcas = f"(SELECT * FROM {reviewed} WHERE category = 'counted')"
    corrections = "json_each(iif(json_valid(corrections), corrections, '[]')) AS correction"
    return f"""
        SELECT source, start_ns,
            iif(category IN ('counted', 'suppressed', 'rejected'), 'segments', 'species') AS kind,
            category AS label, 1 AS amount
        FROM {reviewed}
        UNION ALL
        SELECT source, start_ns,
            iif(json_extract(behavior, '$.simulated'), 'simulated_behavior', 'behavior'),
            ifnull(json_extract(behavior, '$.label'), 'unknown'), (end_ns - start_ns) / 1000000
        FROM {orcas} WHERE json_valid(behavior)
        UNION ALL
        SELECT source, start_ns, 'calls', ifnull(json_extract(call.value, '$.label'), 'unknown'), 1
        FROM {orcas}, json_each(iif(json_valid(calls), calls, '[]')) AS call
        WHERE corrections IS NULL OR NOT EXISTS (
            SELECT 1 FROM {corrections} WHERE
            json_extract(correction.value, '$.start_s') = json_extract(call.value, '$.start_s')
        )
        UNION ALL
        SELECT source, start_ns, 'calls', ifnull(json_extract(value, '$.label'), 'unknown'), 1
        FROM {orcas}, {corrections}
    """


def _build_slots_join(rows: str, widths_ns: Sequence[int] = SLOT_WIDTHS_NS) -> str:
    """Return a subquery that repeats each of `rows` with its `slot_ns` and `slot` at each width."""
    widths = ", ".join(f"({width_ns})" for width_ns in widths_ns)
    columns = "*, column1 AS slot_ns, start_ns / column1 AS slot"
    return f"(SELECT {columns} FROM ({rows}) CROSS JOIN (VALUES {widths}))"


def _build_upsert(amounts: str, sign: str = "+", widths_ns: Sequence[int] = SLOT_WIDTHS_NS) -> str:
    return f"""
        INSERT INTO tallies SELECT source, slot_ns, slot, kind, label, {sign}amount
        FROM {_build_slots_join(amounts, widths_ns)} WHERE true
        ON CONFLICT DO UPDATE SET amount = amount + excluded.amount;
    """


def _build_subtraction(amounts: str, time_query: str) -> str:
    """Subtract `amounts`, and delete totals of 0 at the (source, start_ns) of `time_query`."""
    return f"""
        {_build_upsert(amounts, "-")}
        DELETE FROM tallies WHERE amount = 0 AND (source, slot_ns, slot) IN
            (SELECT source, slot_ns, slot FROM {_build_slots_join(time_query)});
    """


def _build_row_query(row_name: str, columns: Sequence[str]) -> str:
    return f"SELECT {', '.join(f'{row_name}.{column} AS {column}' for column in columns)}"


def _build_triggers(
    name: str,
    table: str,
    columns: Sequence[str],
    build_query: Callable[[str], str],
    time_column: str,
) -> str:
    """Return the triggers that keep the amounts of `table`, which depend on its `columns`."""
    addition = _build_upsert(build_query(_build_row_query("new", columns)))
    subtraction = _build_subtraction(
        build_query(_build_row_query("old", columns)),
        f"SELECT old.source AS source, old.{time_column} AS start_ns",
    )
    return f"""
        CREATE TRIGGER {name}_added AFTER INSERT ON {table} BEGIN {addition} END;
        CREATE TRIGGER {name}_removed AFTER DELETE ON {table} BEGIN {subtraction} END;
        CREATE TRIGGER {name}_changed AFTER UPDATE OF {", ".join(columns)} ON {table}
        BEGIN {subtraction} {addition} END;
    """


_SEGMENT = "SELECT * FROM segments WHERE id = new.id"
_COPY_REVIEWS = "INSERT INTO tallied_reviews SELECT id, verdict, cause, calls FROM reviews"
_NARROWEST_AMOUNTS = "SELECT source, slot * slot_ns AS start_ns, kind, label, amount FROM tallies"
REBUILD_TALLIES = f"""
    DROP TRIGGER IF EXISTS tally_added;
    DROP TRIGGER IF EXISTS tally_removed;
    DROP TRIGGER IF EXISTS tally_changed;
    DROP TABLE tallies;
    CREATE TABLE tallies (
        source TEXT NOT NULL, slot_ns INTEGER NOT NULL, slot INTEGER NOT NULL,
        kind TEXT NOT NULL, label TEXT NOT NULL, amount INTEGER NOT NULL,
        PRIMARY KEY (source, slot_ns, slot, kind, label)
    ) WITHOUT ROWID;
    {_build_upsert(build_amounts_query("SELECT * FROM segments"), widths_ns=SLOT_WIDTHS_NS[-1:])}
    {_build_upsert(_NARROWEST_AMOUNTS, widths_ns=SLOT_WIDTHS_NS[:-1])}
    {_build_triggers("tally", "segments", _COLUMNS, build_amounts_query, "start_ns")}

    CREATE TABLE tallied_reviews (
        id TEXT NOT NULL PRIMARY KEY, verdict TEXT NOT NULL, cause TEXT, calls TEXT
    );
    {_COPY_REVIEWS};
    CREATE VIEW changed_reviews (id) AS SELECT NULL WHERE false;
    CREATE TRIGGER tally_review INSTEAD OF INSERT ON changed_reviews BEGIN
        {_build_subtraction(build_amounts_query(_SEGMENT, "tallied_reviews"), _SEGMENT)}
        {_build_upsert(build_amounts_query(_SEGMENT))}
        DELETE FROM tallied_reviews WHERE id = new.id;
        {_COPY_REVIEWS} WHERE id = new.id;
    END;
    CREATE TRIGGER tally_review_added AFTER INSERT ON reviews
    BEGIN INSERT INTO changed_reviews VALUES (new.id); END;
    CREATE TRIGGER tally_review_changed AFTER UPDATE ON reviews
    BEGIN INSERT INTO changed_reviews VALUES (new.id); END;
    CREATE TRIGGER tally_review_removed AFTER DELETE ON reviews
    BEGIN INSERT INTO changed_reviews VALUES (old.id); END;
"""
"""The view lets three triggers share one body, which every new connection has to parse."""
CLICK_TRAIN_TRIGGERS = _build_triggers(
    "tally_train", "click_trains", ("source", "end_ns", "kind"), build_train_counts_query, "end_ns"
)
