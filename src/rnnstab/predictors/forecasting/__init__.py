"""Forecasts many steps ahead: several models, weighed at each horizon by their record."""
