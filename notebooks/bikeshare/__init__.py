"""A week of trips from a small bike-share scheme. The data is made up."""
