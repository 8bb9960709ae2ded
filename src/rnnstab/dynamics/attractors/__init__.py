"""Where runs end up: points, cycles, invariant circles, tori and chaos."""
