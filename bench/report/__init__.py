"""Presents a run: tables for the terminal and for Markdown, JSON, and a chart."""
