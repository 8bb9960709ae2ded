"""Tables of numbers, as people and spreadsheets save them."""
