"""What a ride costs, in cents."""

from math import ceil

UNLOCK = 100
FREE_MINUTES = 30
PER_QUARTER_HOUR = 150
DAILY_CAP = 2000


def fare(minutes):
    if minutes < 0:
        raise ValueError("a ride cannot end before it starts")
    quarters = ceil(max(0, minutes - FREE_MINUTES) / 15)
    return min(DAILY_CAP, UNLOCK + quarters * PER_QUARTER_HOUR)
