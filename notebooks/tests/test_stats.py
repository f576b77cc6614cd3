import pytest

from bikeshare.stats import mean, median, share_over


def test_mean():
    assert mean([4, 8, 15]) == 9


def test_median_of_an_odd_count():
    assert median([12, 3, 7]) == 7


def test_median_of_an_even_count():
    assert median([12, 3, 7, 5]) == 6


def test_one_very_long_ride_leaves_the_median_alone():
    assert median([8, 9, 600]) == 9


@pytest.mark.parametrize("summary", [mean, median])
def test_no_values_is_an_error(summary):
    with pytest.raises(ValueError):
        summary([])


def test_share_over_leaves_out_the_limit_itself():
    assert share_over([10, 30, 31, 45], 30) == 0.5
