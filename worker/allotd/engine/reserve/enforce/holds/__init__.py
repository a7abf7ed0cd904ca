"""Keeps other work from delaying a holder: by taking its hosts, by taking its quota, or through a rule."""
