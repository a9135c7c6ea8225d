from pathlib import Path

import pytest

from orca_models.labels import files
from orca_models.labels.table import read_table
from orca_monitor.errors import OrcaError


def parse_rows(text, encoding="utf-8"):
    Path("t.csv").write_bytes(text.encode(encoding))
    return read_table(Path("t.csv"), ["file", "start_s"]).rows


@pytest.mark.parametrize(
    "text",
    [
        "file,start_s\nå b.wav,1.5\n",
        "\ufefffile,start_s\r\nå b.wav,1.5",
        "file,start_s\rå b.wav,1.5\r",
        "sep=;\nfile;start_s\nå b.wav;1,5\n",
        "Start (s)\t FILE \n1,5\tå b.wav\n",
        'Survey, June\n,\n"file", "start_s"\n\n"å b.wav","1,5"\n,,\n',
        ",file,start_s,\n# by Sam\n,å b.wav,0:01.5,\n,file,start_s,\n",
        'file,start_s,note\nå b.wav,1.5 s,"two\nlines"\n',
        'file\tnote\tstart_s\nå b.wav\t5" hose\t1.5\n',
    ],
)
def test_table_dialects_parse_to_the_same_rows(text):
    assert [(row.get_text("file"), row.get_seconds("start_s")) for row in parse_rows(text)] == [
        ("å b.wav", 1.5)
    ]


@pytest.mark.parametrize(
    ("cells", "expected_s"),
    [
        (["1.234"], 1.234),
        (["1,234", "2,5"], 1.234),
        (["1,234", "2.5"], 1234),
        (["1.234,5"], 1234.5),
        (["1,234.5"], 1234.5),
        (["1\u00a0234,5"], 1234.5),
        (["\uff11\uff0e\uff15"], 1.5),
        (["1:02:03"], 3723),
        (["1E-03"], 0.001),
    ],
)
def test_other_cells_disambiguate_the_decimal_separator(cells, expected_s):
    rows = parse_rows("file;start_s\n" + "".join(f"a;{cell}\n" for cell in cells))
    assert rows[0].get_seconds("start_s") == expected_s


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("file;start_s\na;1,234\n", 'line 2: start_s "1,234" is ambiguous'),
        ("file;start_s\na;2,5\nb;1.234\n", 'line 3: start_s "1.234" is ambiguous'),
        ('Title\n\nfile,start_s\n"a\nb",1\nc,soon\n', 'line 6: start_s "soon" is not a number'),
        ("file,start_s\na,inf\n", "is not a number"),
        pytest.param(f"file,start_s\na,{'9' * 400}:00\n", "is not a number", id="long time"),
        pytest.param(f"file,start_s\n{'a' * 200_000},1\n", "line 2: longer than", id="long line"),
        ("file,start_s\na,-1\n", "is negative"),
        ("file,start_s\na,\n", "line 2: start_s is empty"),
        ("file,start_s\na,1,5\n", "line 2: more cells than the header"),
        ('file,start_s\n"a,1\nb,2\n', "line 2: .* quotation marks"),
        ("file,start_s,Start (s)\na,1,2\n", "two columns"),
        ("a,1\n", "no header found"),
        ("June\nFile;began\na;1\n", 'line 2: the header has no column "start_s";'),
    ],
)
def test_invalid_table_error_names_the_line(text, message):
    with pytest.raises(OrcaError, match=f"t.csv.*{message}"):
        [row.get_seconds("start_s") for row in parse_rows(text)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
def test_windows_encodings_give_the_same_text(encoding):
    rows = parse_rows("file,start_s\r\nBahía µ\u2019.wav,1\r\n", encoding)
    assert rows[0].get_text("file") == "Bahía µ\u2019.wav"


def test_binary_file_error_suggests_the_save_format():
    with pytest.raises(OrcaError, match="CSV UTF-8"):
        parse_rows("PK\3\4\0\0")


def test_oversized_file_is_rejected():
    with Path("big.csv").open("wb") as file:
        file.truncate(files.MAX_BYTES + 1)
    with pytest.raises(OrcaError, match="larger than 200 MB"):
        read_table(Path("big.csv"), ["file"])
