"""Rows take their steps from their times. pandas makes the calendars and writes the files."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import rnnstab as rs
from rnnstab.formats.signals import read_signal

COUNT = 120
Y = np.random.default_rng(0).normal(size=COUNT).round(3)
MISSING = [3, 40, 41, 42, 77]
KEPT = np.delete(np.arange(COUNT), MISSING)
GAPPED = np.where(np.isin(np.arange(COUNT), MISSING), np.nan, Y)
ORDERS = [KEPT, KEPT[::-1], np.random.default_rng(1).permutation([*KEPT, 5, 5, 90])]


@pytest.fixture
def read(tmp_path):
    def read(content, rows=slice(None), **options):
        if not isinstance(content, str):
            content = pd.DataFrame(content).iloc[rows].to_csv(index=False)
        (tmp_path / "a.csv").write_text(content, "utf-8")
        return read_signal(tmp_path / "a.csv", **options)

    return read


@pytest.mark.parametrize(
    ("frequency", "form"),
    [
        *(("D", form) for form in ("%F", "%d/%m/%Y", "%m/%d/%y", "%d.%m.%y", "%Y%m%d", "%y-%m-%d")),
        *(("D", form) for form in ("%b %d, %Y", "%A, %d %B %Y", "%d-%b-%y", "%Y年%m月%d日")),
        *(("h", form) for form in ("%m/%d/%Y %I:%M %p", "%d/%m/%Y %H:%M", "%FT%TZ", "%Y%m%d%H")),
        *(("MS", form) for form in ("%Y-%m", "%b %Y", "%b-%y", "%d/%m/%Y", "%m/%d/%Y", "%YM%m")),
        *((frequency, "%F") for frequency in ("B", "ME", "QS", "YE", "W")),
        *(("W-MON", form) for form in ("%G-W%V", "%G%V")),
        *(("5D", form) for form in ("%y%m%d", "%Y%j")),
        ("MS", "%Y.%m"),
        ("h", "%Y%m%dT%H%M%S"),
        ("250ms", "%F %T.%f"),
        ("bh", "%F %R"),
    ],
)
def test_calendars_in_any_order_keep_their_gaps(frequency, form, read):
    times = pd.date_range("2021-01-01", periods=COUNT, freq=frequency)
    for rows in ORDERS:
        signal = read({"date": times.strftime(form), "y": Y}, rows)
        assert_array_equal(signal.values[:, 0], GAPPED)
        assert_array_equal(signal.times, times)
        assert_array_equal(signal.rows.steps, rows)


DAYS = pd.date_range("2021-03-01", periods=COUNT)
HOURS = pd.date_range("2021-10-29", periods=COUNT, freq="h", tz="Europe/Berlin")
MONTHS = pd.date_range("1961", periods=COUNT, freq="MS")
WEEKS = pd.date_range("2020", periods=COUNT, freq="W").isocalendar().reset_index()
STEADY = pd.date_range("2021-06-01", periods=COUNT, freq="h")


@pytest.mark.parametrize(
    "times",
    [
        {"Time (s)": np.arange(COUNT) / 48000},
        {"t": (np.arange(COUNT) / 3).round(2)},
        {"year": 1900 + np.arange(COUNT)},
        {"timestamp": 1.7e9 + 60 * np.arange(COUNT)},
        {"date": (pd.bdate_range("2021", periods=COUNT) - pd.Timestamp("1899-12-30")).days},
        {"when": HOURS},
        {"when": pd.bdate_range("2021-02-01", periods=COUNT, tz="Europe/London")},
        {"when": pd.period_range("1990", periods=COUNT, freq="Q")},
        {"when": pd.date_range("2021", periods=COUNT, freq="BME")},
        {"when": MONTHS.strftime("%b-%y")},
        {"when": MONTHS.strftime("%m/%Y")},
        {"date": STEADY.date, "time": STEADY.time},
        {"date": STEADY.date, "hour": STEADY.hour + 1},
        {"year": MONTHS.year, "month": MONTHS.month_name()},
        {"year": DAYS.year, "month": DAYS.month, "day": DAYS.day},
        {"year": 1990 + np.arange(COUNT) // 4, "quarter": np.arange(COUNT) % 4 + 1},
        {"year": WEEKS.year, "week": WEEKS.week},
        {"year": DAYS.year, "doy": DAYS.day_of_year},
        {"exported": "2024-01-01", "when": DAYS},
    ],
    ids="+".join,
)
def test_other_clocks(times, read):
    for rows in ORDERS:
        assert_array_equal(read(times | {"y": Y}, rows).values, GAPPED[:, None])


@pytest.mark.parametrize("seed", range(5))
def test_jitter_makes_no_gaps_and_hides_none(seed, read):
    times = np.arange(COUNT) + np.random.default_rng(seed).uniform(-0.2, 0.2, COUNT)
    assert_array_equal(read({"time": times, "y": Y}).values[:, 0], Y)
    assert_array_equal(read({"time": times, "y": Y}, KEPT).values[:, 0], GAPPED)


@pytest.mark.parametrize(
    "times",
    [
        HOURS.tz_localize(None),  # 02:00 comes twice
        pd.date_range("2021-11-07", periods=COUNT, freq="15min", tz="US/Pacific").tz_localize(None),
        pd.date_range("2021-01-01 23:00", periods=COUNT, freq="min").time,
    ],
)
def test_clocks_that_go_back(times, read):
    for rows in ORDERS[:2]:
        assert_array_equal(read({"when": times, "y": Y}, rows).values[:, 0], GAPPED)


def test_events_at_random_times_are_only_ordered(read):
    seconds = np.random.default_rng(0).exponential(1000, COUNT).cumsum().round()
    signal = read({"when": pd.to_datetime(seconds, unit="s"), "y": Y}, slice(None, None, -1))
    assert_array_equal(signal.values[:, 0], Y)
    assert "not evenly spaced" in signal.notes[-1]


def test_what_is_no_clock_orders_nothing(read):
    for name, values in [
        ("time", Y[::-1] + 5),
        ("T", 200.0 - np.arange(COUNT)),
        ("period", np.sort(Y)[::-1]),
    ]:
        assert_array_equal(read({name: values, "y": Y}).values, np.c_[values, Y])
    laps = pd.to_datetime(5000 + 1000 * Y, unit="s").strftime("%T")
    others = {"id": np.arange(COUNT) ** 2, "day": DAYS.strftime("%b %d"), "lap": laps}
    for name, values in others.items():
        assert_array_equal(read({name: values, "y": Y}).values[:, 0], Y)


def test_dates_that_give_the_same_steps_either_way_give_no_times(read):
    signal = read("date,y\n03/01/2024,3\n02/01/2024,2\n01/01/2024,1\n")
    assert (signal.values[:, 0].tolist(), signal.times) == ([1, 2, 3], None)


def test_a_long_table_keeps_its_gaps(read):
    times, values = pd.date_range("2020", periods=3000, freq="h"), np.arange(3000.0) % 17
    signal = read({"date": times, "y": values}, np.delete(np.arange(3000), 2500)[::-1])
    values[2500] = np.nan
    assert_array_equal(signal.values[:, 0], values)


@pytest.mark.parametrize(
    ("rows", "reason"),
    [
        ("2024-01-01,1,A|2024-01-01,5,B|2024-01-02,2,A", "lines 2 and 3 .* They differ in site"),
        ("2024-01-01,1|2024-01-02,2|2024-01-02,3", "lines 3 and 4 have different values"),
        ("01/02/2024,1|02/01/2024,2|01/03/2024,3", "could be 2024-02-01 or 2024-01-02"),
        ("2024-01-01,1|2024-01-02,2|2024-13-03,3", "line 4: '2024-13-03' is not a time"),
        ("2024-01-01,1|,2|2024-01-03,3", "line 3: '' is not a time"),
        ("2024-01-01,1|2024-01-02,2|2024-01-03,3|2204-01-04,4", "lines 4 and 5 .* steps apart"),
    ],
)
def test_refusals(rows, reason, read):
    with pytest.raises(rs.InputError, match=reason):
        read("date,y,site\n" + rows.replace("|", "\n"))


@pytest.mark.parametrize(
    "times",
    [
        pd.date_range("2021-01-01", periods=COUNT, freq="10min").strftime("%H%M"),
        pd.date_range("2021-01-01 09:59", periods=COUNT, freq="s").strftime("%H%M%S"),
        [f"{2000 + k // 4}.{k % 4 + 1}" for k in range(COUNT)],
        [*range(201401, 201454), *range(201501, 201553), *range(201601, 201653)][:COUNT],
        50 * np.arange(COUNT),  # which could be packed, but is evener as it stands
    ],
)
def test_a_field_that_starts_again_is_no_gap(times, read):
    assert_array_equal(read({"time": times, "y": Y}, KEPT[::-1]).values[:, 0], GAPPED)
