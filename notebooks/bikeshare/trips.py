"""Reading the operator's export."""

import csv
from datetime import datetime
from typing import NamedTuple


class Trip(NamedTuple):
    started: datetime
    station: str
    minutes: float


def load_trips(path):
    """A row with no duration is a bike that was never docked, and is left out."""
    with open(path, newline="", encoding="utf-8") as file:
        return [
            Trip(datetime.fromisoformat(row["started"]), row["station"].strip(), float(row["minutes"]))
            for row in csv.DictReader(file)
            if row["minutes"]
        ]


def minutes_by_station(trips):
    grouped = {}
    for trip in trips:
        grouped.setdefault(trip.station, []).append(trip.minutes)
    return dict(sorted(grouped.items()))
