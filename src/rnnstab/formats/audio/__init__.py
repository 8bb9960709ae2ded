"""The JSON files of amplifier and effect plug-ins."""
