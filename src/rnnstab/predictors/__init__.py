"""Adaptive predictors. `rnnstab.predict` holds their public names."""
