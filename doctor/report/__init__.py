"""Renderers. They print a report and judge nothing."""
