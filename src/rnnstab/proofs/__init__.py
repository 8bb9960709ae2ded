"""Certificates, witnesses and their verifier: the trusted part."""
