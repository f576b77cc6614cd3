import pytest

from bikeshare.trips import load_trips, minutes_by_station

EXPORT = """\
started,station,minutes
2026-06-01 08:05,Old Town,12.5
2026-06-01 08:20,Harbour ,7
2026-06-01 09:00,Harbour,
2026-06-01 17:40,Old Town,9
"""


@pytest.fixture
def trips(tmp_path):
    (tmp_path / "trips.csv").write_text(EXPORT)
    return load_trips(tmp_path / "trips.csv")


def test_a_bike_that_was_never_docked_is_left_out(trips):
    assert len(trips) == 3


def test_times_are_parsed(trips):
    assert trips[-1].started.hour == 17


def test_station_names_lose_stray_spaces(trips):
    assert trips[1].station == "Harbour"


def test_minutes_are_grouped_by_station(trips):
    assert minutes_by_station(trips)["Old Town"] == [12.5, 9]


def test_stations_come_in_alphabetical_order(trips):
    assert list(minutes_by_station(trips)) == ["Harbour", "Old Town"]
