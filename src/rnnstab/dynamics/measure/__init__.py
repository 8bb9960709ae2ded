"""What runs show. Nothing here is proved."""
