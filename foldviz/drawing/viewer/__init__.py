"""The interactive graph viewer: its JavaScript, the data that it gets, and its notebook `widget` and `snapshot`."""
