"""Turns a request into a decision and a response, for every framework."""
