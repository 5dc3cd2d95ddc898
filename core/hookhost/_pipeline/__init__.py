"""The steps that every call takes. `flows.py` puts them in order."""
