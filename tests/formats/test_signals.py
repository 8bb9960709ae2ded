import numpy as np
import openpyxl
import pandas as pd
import pytest
import soundfile

import rnnstab as rs
from rnnstab.formats.signals import read_signal, write_signal, written_kind

NAN = np.nan
TWO = [[1.5, -2.0], [2.25, 1234.5], [0.5, 3.0]]


def read(tmp_path, text, **options):
    (tmp_path / "a.csv").write_bytes(text.encode())
    return read_signal(tmp_path / "a.csv", **options)


@pytest.mark.parametrize(
    "text",
    [
        "u,y\n1.5,-2\n2.25,1234.5\n0.5,3\n",
        "\ufeffu;y\r\n1,5;-2\r\n2,25;1.234,5\r\n0,5;3\r\n",
        'sep=,\n"u","y",\n1.5,−2,\n2.25,"1,234.5",\n.5,3e0,\n,,\n',
        "u\ty\n1.5\t-2\n\n2.25\t1234.5\n0.5\t3",
        "  u   y\n 1.5  -2\n2.25  1234.5\n 0.5  3\n",
        "Tank, run 4\nRate,4\n\nu,y\n[V],[m]\n1.5,-2\n2.25,1234.5\n0.5,3\nTotal,5\nSource: lab\n",
        "time,u,y\ns,mV,-\n0,1.5,-2\n1,2.25,1234.5\n3,0.5,3\n",
        "```\nu,y\n1.5,-2\n2.25,1234.5\n0.5,3\n```\n",
        "u,y\n-,-\n1.5,-2\n2.25,1234.5\n0.5,3\n",
        "Tank,\nu,y\n1.5,-2\n2.25,1234.5\n0.5,3\n",
        "Year,u,y\n2003,0.5,3\n2002,2.25,1234.5\n2001,1.5,-2\n",
        "when,u,y\n2024-03-01,0.5,3\n2024-02-29,2.25,1234.5\n2023-12-31,1.5,-2\n",
        "when,u,y\n01/03/2024,0.5,3\n29/02/2024,2.25,1234.5\n31/12/2023,1.5,-2\n",
        "when,u,y\n31/12/2023,1.5,-2\n29/02/2024,2.25,1234.5\n01/03/2024,0.5,3\n",
        "# mine\nDate,u,y,site\n2024-01-02,1.5,-2,a\n2024-01-03,2.25,1234.5,a\n4 Jan,.5,3,b\n",
        ",Time (s),u,y\n0,0.0,1.5,-2\n1,0.1,2.25,1234.5\n2,0.3,0.5,3\n",
        "u,y\n1.5,-2\nu,y\n2.25,1234.5\n0.5,3\n",
    ],
)
def test_tables_as_people_save_them(text, tmp_path):
    signal = read(tmp_path, text)
    assert signal.names == ("u", "y")
    np.testing.assert_array_equal(signal.values, TWO)


@pytest.mark.parametrize(
    ("text", "values"),
    [
        ("1\n2\n3\n", [1, 2, 3]),
        ("0.5,0.25,1,2\n", [0.5, 0.25, 1, 2]),
        ("0,0.5\n1,0.25\n2,1\n", [0.5, 0.25, 1]),
        ("level\n1,5\n2\n0,25\n", [1.5, 2, 0.25]),
        ("1,05\n2,5\n", [1.05, 2.5]),
        ("t,y\n1,\n2,NA\n3,1\n4,2\n5,\n", [NAN, NAN, 1, 2, NAN]),
        ("date,y\n2024-01-01,\n2024-01-02,1\n2024-01-03,2\n2024-01-04,\n", [NAN, 1, 2, NAN]),
        ("y\nnan\n1\n2\nnan\n", [NAN, 1, 2, NAN]),
        ('y\n1\n""\n2\n', [1, NAN, 2]),
        ("y\n1\n2\n\n3\n\n4\n\n", [1, 2, NAN, 3, NAN, 4]),
        ('y\n""\n1\n2\n""\n', [NAN, 1, 2, NAN]),
        ("y\n\n1\n\n2\n\n3\n", [1, 2, 3]),
        ("nan\n1\n2\n", [NAN, 1, 2]),
        ("time\n3\n2\n1\n", [3, 2, 1]),
        ("time,0\n1,0.5\n2,0.25\n", [0.5, 0.25]),
        ("T\n3\n1\n2\n", [3, 1, 2]),
    ],
)
def test_one_channel(text, values, tmp_path):
    np.testing.assert_array_equal(read(tmp_path, text).values, np.array(values)[:, None])


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("", "empty"),
        ("u,y\n", "no row holds numbers"),
        ("y\n1\n2\n3x\n4\n", "line 4: '3x' is not a number"),
        ("y\n1\n2\n3\n4x\n", "line 5: '4x' is not a number"),
        ("t,y\n1,1x\n2,5\n3,6\n4,7\n", "line 2: '1x' is not a number"),
        ("u,y\n#DIV/0!,1\n2,5\n3,6\n", "line 2: '#DIV/0!' is not a number"),
        ("(0.5)\n1\n2\n3\n", "line 1: '.0.5.' is not a number"),
        ("year,y\n1990,\n1991,\n1992,\n", "no column but dates"),
        ("u;y\n1,234;1\n2,345;2\n", "decimal mark or a thousands separator"),
        ("u,y\n1,5,2\n2,5,3\n", "line 2 has 3 values"),
        ("u y\n1 2\n3\n4 5\n", "line 3 has 1 values"),
        ("y\n1\n2\n\n3\n", "line 4 alone is empty"),
        ("time,y\n0,(1.5)\n1,2\n2,(3)\n", "line 2: '.1.5.' is not a number"),
        ("year,y\n2001,1\n2001,2\n2001,3\n2002,4\n2002,5\n2002,6\n", "at the same time"),
        ("y\n1\ninf\n", "sample 2 is infinite"),
    ],
)
def test_refusals(text, reason, tmp_path):
    with pytest.raises(rs.InputError, match=reason):
        read(tmp_path, text)


def test_a_heading_in_another_encoding_does_no_harm(tmp_path):
    (tmp_path / "a.csv").write_text("T (°C)\n1.5\n2\n", "cp1252")
    assert read_signal(tmp_path / "a.csv").values.tolist() == [[1.5], [2.0]]
    (tmp_path / "a.csv").write_text("y\n1.5\n2\n", "utf-16")
    with pytest.raises(rs.InputError, match="save it as UTF-8"):
        read_signal(tmp_path / "a.csv")


@pytest.mark.parametrize("rows", [999, 1000, 1001, 2500])
@pytest.mark.parametrize("clock", ["time", "date"])
@pytest.mark.parametrize("options", [{}, {"sep": " "}, {"sep": ";", "decimal": ","}], ids=str)
def test_long_tables(rows, clock, options, tmp_path):
    values = np.random.default_rng(0).standard_normal((rows, 2))
    index = pd.RangeIndex(rows) if clock == "time" else pd.date_range("2020", periods=rows)
    frame = pd.DataFrame(values, index.rename(clock), ["u", "y"])
    text = frame.to_csv(**options)
    total = options.get("sep", ",").join(["Total", "1", "2"])
    for variant in (text, text + "Source: lab\n", text + total, frame[::-1].to_csv(**options)):
        np.testing.assert_array_equal(read(tmp_path, variant).values, values)
    with pytest.raises(rs.InputError, match=f"line {rows + 1}: .* is not a number"):
        read(tmp_path, text.rstrip() + "x\n")
    with pytest.raises(rs.InputError, match=f"line {rows + 1} has 4 values"):
        read(tmp_path, text.rstrip() + options.get("sep", ",") + "7\n")


def test_columns(tmp_path):
    text = "Year,Flow Rate,y\n1990,1,2\n1991,3,4\n"
    assert read(tmp_path, text).notes == ("Columns left out: Year.",)
    for columns in ("y,flow_rate", [2, 1], "-1, 1", ("Y", 1)):
        np.testing.assert_array_equal(
            read(tmp_path, text, columns=columns).values, [[2, 1], [4, 3]]
        )
    with pytest.raises(rs.InputError, match="Year, Flow Rate, y"):
        read(tmp_path, text, columns="z")


@pytest.mark.parametrize("suffix", ["csv", "tsv", "npy", "wav"])
def test_written_signals_come_back(suffix, tmp_path):
    write_signal(path := tmp_path / f"a.{suffix}", TWO, sample_rate=8000, names=["=1+1", "0"])
    np.testing.assert_array_equal(read_signal(path).values, TWO)
    if suffix == "csv":
        assert list(pd.read_csv(path)) == ["'=1+1", "channel 0"]


@pytest.mark.parametrize("subtype", ["PCM_U8", "PCM_16", "PCM_24", "FLOAT"])
def test_sound_is_scaled_to_one(subtype, tmp_path):
    soundfile.write(tmp_path / "a", [[0.5, -0.25], [-1.0, 0.0]], 44100, subtype, format="WAV")
    signal = read_signal(tmp_path / "a", columns=0)
    assert (signal.values.tolist(), signal.sample_rate) == ([[0.5], [-1.0]], 44100)


@pytest.mark.parametrize("suffix", ["csv", "tsv", "wav"])
@pytest.mark.parametrize("values", [TWO, [[0.5], [0.0], [0.0]]])
def test_a_mark_troubles_no_reader(suffix, values, tmp_path):
    write_signal(path := tmp_path / f"a.{suffix}", values, sample_rate=8000, kind="trigger")
    assert written_kind(path) == "trigger"
    assert read_signal(path).values.tolist() == values
    if suffix == "csv":
        assert pd.read_csv(path).to_numpy().tolist() == values
        assert np.loadtxt(path, delimiter=",", ndmin=2).tolist() == values


def test_an_unknown_suffix_is_not_written(tmp_path):
    with pytest.raises(rs.InputError, match=r"save a signal as \.csv"):
        write_signal(tmp_path / "a.xlsx", TWO)
    assert not list(tmp_path.iterdir())


def test_an_array_past_the_limit_is_refused(tmp_path):
    np.lib.format.open_memmap(tmp_path / "a.npy", "w+", np.int8, (2**28 + 1,))
    with pytest.raises(rs.InputError, match="past the limit"):
        read_signal(tmp_path / "a.npy")


def test_workbooks(tmp_path):
    frame = pd.DataFrame(TWO, pd.date_range("2024", periods=3, freq="h", name="when"), ["u", "y"])
    with pd.ExcelWriter(path := tmp_path / "a.xlsx") as book:
        pd.DataFrame({"notes": ["Tank 4", 2024]}).to_excel(book, sheet_name="Cover", index=False)
        frame[::-1].to_excel(book, sheet_name="Data", startrow=2, startcol=1)
    signal = read_signal(path)
    assert (signal.names, signal.values.tolist()) == (("u", "y"), TWO)
    np.testing.assert_array_equal(signal.times, frame.index)
    book = openpyxl.load_workbook(path)
    book.copy_worksheet(book["Data"])
    book.save(path)
    with pytest.raises(rs.InputError, match=r"several sheets hold numbers \(Data, Data Copy"):
        read_signal(path)
    book["Data"]["XFD1048576"] = 1
    book.save(path)
    with pytest.raises(rs.InputError, match="past the limit"):
        read_signal(path)


def test_corpus_tables_agree_with_pandas(corpus):
    for name, columns in [
        ("sunspots_yearly", ["SUNACTIVITY"]),
        ("co2_mauna_loa_weekly", ["co2"]),
        ("cascaded_tanks", ["uEst", "uVal", "yEst", "yVal"]),
    ]:
        path = corpus / "series" / f"{name}.csv"
        expected = pd.read_csv(path)[columns]
        np.testing.assert_array_equal(read_signal(path).values, expected)


def test_a_first_sample_with_a_remark_is_not_taken_for_the_header(tmp_path):
    path = tmp_path / "a.csv"
    path.write_text("v\nabout -0.472\n1.5\n2.25\n0.5\n")
    with pytest.raises(rs.InputError, match=r"line 2: .* is not a number"):
        read_signal(path)
    path.write_text("PM 2.5\n1.5\n2.25\n0.5\n")
    assert read_signal(path).names == ("PM 2.5",)
